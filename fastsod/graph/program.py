"""One kind of call of one module: its graph after the passes, and what that relies on."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, fx, nn

from fastsod.graph.capture import HOOKS, Slot, capture
from fastsod.graph.compiler import Compiler
from fastsod.graph.nests import Nest, Outline, UntraceableError, rebuild
from fastsod.graph.nodes import name_of, written_by
from fastsod.graph.passes import run_passes
from fastsod.graph.passes.freezing import keep_packed_weights

_BOOKKEEPING = frozenset(vars(nn.Module())) - {*HOOKS, "_modules"}
_RANDOM = (
    "rand",
    "dropout",
    "bernoulli",
    "normal",
    "uniform",
    "multinomial",
    "poisson",
    "empty",
    "rrelu",
)


class Snapshot:
    """All of a module tree that tracing can have read: modes, settings, hooks and children."""

    def __init__(self, module: nn.Module) -> None:
        tables = [vars(layer) for layer in module.modules()]
        self._live: list[object] = [
            *tables,
            *(
                v
                for t in tables
                for k, v in t.items()
                if k not in _BOOKKEEPING and isinstance(v, list | dict | set)
            ),
        ]
        self._copies = [
            dict(item) if isinstance(item, dict) else copy.copy(item) for item in self._live
        ]
        # Tensors are read anew at each call, so it only matters which are there.
        self._tensors = [
            table[name] for table in tables for name in ("_parameters", "_buffers") if table[name]
        ]
        self._present = self._presence()

    def _presence(self) -> list[bool]:
        return [tensor is None for table in self._tensors for tensor in table.values()]

    def holds(self) -> bool:
        try:
            return self._live == self._copies and self._presence() == self._present
        except (RuntimeError, ValueError):  # An attribute is now another tensor or array.
            return False


@contextmanager
def exactly() -> Iterator[None]:
    """Without gradients or autocast."""
    with (
        torch.no_grad(),
        torch.autocast("cpu", enabled=False),
        torch.autocast("cuda", enabled=False),
    ):
        yield


def _fold_constants(graph: fx.Graph, slots: list[Slot]) -> list[Slot]:
    """Work out all that depends on the weights alone. Returns where the graph's new inputs are."""
    placeholders = graph.find_nodes(op="placeholder")
    known = {node: table[name] for node, (table, name) in zip(placeholders, slots, strict=False)}
    changed = {target for node in graph.nodes for target in written_by(node)}
    interpreter = fx.Interpreter(nn.Module(), graph=graph)
    for node in graph.nodes:
        inputs = node.all_input_nodes
        is_constant = inputs and all(item in known and item not in changed for item in inputs)
        is_random = any(word in name_of(node) for word in _RANDOM)
        if node.op.startswith("call") and is_constant and not is_random and node not in changed:
            arguments, options = fx.map_arg((node.args, node.kwargs), known.__getitem__)
            with exactly():
                known[node] = getattr(interpreter, node.op)(node.target, arguments, options)
    needed = [node for node in known if any(user not in known for user in node.users)]
    constants = {f"constant{index}": known[node] for index, node in enumerate(needed)}
    for node, name in zip(needed, constants, strict=True):
        with graph.inserting_before(placeholders[0]):
            node.replace_all_uses_with(graph.placeholder(name))
    for node in reversed(known):
        graph.erase_node(node)
    return [(constants, name) for name in constants]


class Program:
    """Either a graph, or the `obstacle` for which the module must run as it was written."""

    def __init__(
        self,
        module: nn.Module,
        call: Outline,
        tensor_count: int,
        is_frozen: bool,
        are_inputs_channels_last: bool,
        is_on_gpu: bool = False,
        compiler: Compiler | None = None,
    ) -> None:
        self.snapshot, self.obstacle = Snapshot(module), None
        try:
            graph, slots, self._outline = capture(module, call, tensor_count)
        except UntraceableError as error:
            self.obstacle = str(error)
            return
        weights = [table[name] for table, name in slots]
        # Stock convolutions give channels-last maps too, if their input or their weight is one.
        is_nchw = not (are_inputs_channels_last or any(map(is_channels_last, weights)))
        run_passes(graph, is_frozen, is_nchw, is_on_gpu)
        if is_frozen:
            keep_packed_weights(graph)
        self._slots = _fold_constants(graph, slots) if is_frozen and slots else slots
        self.graph_module = fx.GraphModule(nn.Module(), graph)
        forward = self.graph_module.forward
        self._run = forward if compiler is None else compiler.compile(forward)

    def __call__(
        self, tensors: Sequence[Tensor], run: Callable[..., list[object]] | None = None
    ) -> Nest:
        state = [table[name] for table, name in self._slots]
        return rebuild(self._outline, iter((run or self._run)(*state, *tensors)))


def is_channels_last(tensor: Tensor) -> bool:
    """As opposed to NCHW. A map of one channel or one pixel is both."""
    is_map = tensor.ndim == 4 and tensor.layout == torch.strided
    return is_map and tensor.stride(1) == 1 and not tensor.is_contiguous()
