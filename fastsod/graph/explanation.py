"""`explain`: which of a module's calls got a kernel, and why the others did not."""

import copy
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, fx, nn

from fastsod.graph.nodes import calls, name_of
from fastsod.graph.passes.layout import contiguous
from fastsod.graph.program import Program
from fastsod.graph.views import optimize, reporter
from fastsod.ops.dispatch import observed_by
from fastsod.support.errors import name_some

_FREE = ("placeholder", "output", "getitem", "getattr", "_assert")
_UNKNOWN = "fastsod has no kernel for it"
_COPY = "it goes back to NCHW, which a channels-last model need not"


class Step(NamedTuple):
    module: str  # its name in the model; "" for the model itself
    op: str
    reason: str | None  # why it has no kernel, or None if it has one


class Explanation(list[Step]):
    """The steps of one call, in order. Printed, it sums them up."""

    def __str__(self) -> str:
        lines = []
        for (op, reason), count in Counter(step[1:] for step in self).most_common():
            names = [step.module or "the model" for step in self if step[1:] == (op, reason)]
            where = name_some(list(dict.fromkeys(names)), 3)
            lines.append(
                (reason is not None, f"  {count} × {op}{f': {reason}' * bool(reason)} ({where})")
            )
        return "\n".join(
            line
            for heading, is_stock in (("On fastsod's kernels:", False), ("As written:", True))
            if (own := [text for kind, text in lines if kind == is_stock])
            for line in (heading, *own)
        )


class _Recorder:
    def __init__(self, model: nn.Module) -> None:
        self.names = {id(module): name for name, module in model.named_modules()}
        self.steps, self.place = Explanation(), ""

    def note(self, op: str, reason: str | None) -> None:
        self.steps.append(Step(self.place, op, reason))

    def untraced(self, module: nn.Module, obstacle: str) -> None:
        self.place = self.names.get(id(module), "")
        self.note("forward", f"not traced, as {obstacle}")

    def runner(self, module: nn.Module, program: Program) -> Callable[..., list[object]]:
        recorder, prefix = self, self.names.get(id(module), "")

        class Interpreter(fx.Interpreter):
            def run_node(self, n: fx.Node) -> object:
                recorder.place = f"{prefix}.{n.meta.get('module', '')}".strip(".")
                count, result = len(recorder.steps), super().run_node(n)
                is_work = isinstance(result, Tensor) and result.ndim > 0 and name_of(n) not in _FREE
                if is_work and len(recorder.steps) == count:
                    recorder.note(name_of(n), _COPY if calls(n, contiguous) else _UNKNOWN)
                return result

        return Interpreter(program.graph_module).run


def explain(model: nn.Module, *inputs: object, **options: object) -> Explanation:
    """Call an optimised copy of `model` in its present mode, and list what ran on which kernel."""
    # Only the buffers change in a call. Hooks and pruned weights may not survive being copied.
    buffers = {name: copy.deepcopy(buffer) for name, buffer in model.named_buffers()}
    recorder = _Recorder(getattr(getattr(model, "_programs", None), "module", model))
    token = reporter.set(recorder)
    try:
        with observed_by(recorder.note), torch.random.fork_rng(devices=[]):
            optimize(model)(*inputs, **options)
    finally:
        reporter.reset(token)
        with torch.no_grad():
            for name, before in buffers.items():
                model.get_buffer(name).copy_(before)
    return recorder.steps
