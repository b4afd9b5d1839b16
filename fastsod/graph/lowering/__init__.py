"""From a plain module to the blueprint of a Plan."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, fx, nn

from fastsod.graph.lowering.builder import Builder, Value
from fastsod.graph.lowering.recording import record
from fastsod.graph.lowering.translation import translate
from fastsod.graph.passes import run_passes
from fastsod.graph.program import exactly
from fastsod.runtime.fusion import fuse_elementwise
from fastsod.runtime.step import Blueprint


def lower(
    module: nn.Module, call: Callable[..., dict[str, Tensor]], shapes: Sequence[Sequence[int]]
) -> Blueprint:
    """Raises `UntraceableError` if no fixed list of steps does what the module does.

    Args:
        module: in evaluation mode, in fp32 and on the CPU.
        call: runs it on (B, C, H, W) maps of these `shapes`, and returns such maps by name.
    """
    with torch.inference_mode(False), exactly():
        graph, constants, names = record(module, call, shapes)
        run_passes(graph, is_frozen=True, keeps_contiguous=False)
        builder = Builder()
        inputs = [builder.input(shape) for shape in shapes]
        values: dict[fx.Node, object] = dict(constants)
        waiting = (node for node in graph.find_nodes(op="placeholder") if node not in constants)
        values |= zip(waiting, inputs, strict=True)
        for node in graph.nodes:
            if node.op.startswith("call"):
                arguments, options = fx.node.map_arg((node.args, node.kwargs), values.__getitem__)  # type: ignore[arg-type]
                values[node] = translate(builder, node, arguments, options)
        results: list[Value | Tensor] = [values[node] for node in graph.output_node().args[0]]  # type: ignore[union-attr, misc, index]
        outputs = dict(zip(names, map(builder.map_of, results), strict=True))
    return fuse_elementwise(Blueprint(builder.steps, tuple(map(builder.map_of, inputs)), outputs))
