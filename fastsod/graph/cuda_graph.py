"""Replaying work as a CUDA graph: launching a network's kernels takes longer than they do."""

import threading
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fastsod.graph.nests import Nest, Outline, flatten, rebuild
from fastsod.support.errors import FallbackWarning, first_line

WARM_UP_CALLS = 3  # They compile, and make caches and workspaces, which a graph cannot hold.
MOST_GRAPHS = 64
_capturing = threading.Lock()  # Torch records one graph at a time in a process.


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    outputs: list[Tensor]
    outline: Outline  # of the result
    weights: list[Tensor]  # The graph has only their addresses, so their memory must stay theirs.


def _weights_of(module: nn.Module) -> Iterable[Tensor]:
    for layer in module.modules():
        for table in (layer._parameters, layer._buffers, vars(layer)):
            yield from (item.detach() for item in table.values() if isinstance(item, Tensor))


class CudaGraph:
    """Calls `function`, and records a graph for each kind of call that keeps coming.

    All calls run on one stream of its own, so threads and their streams can share the buffers.

    Args:
        module: has the weights that `function` reads.
        may_record: asked after the warm-up: whether `function` does nothing but launch kernels.
    """

    def __init__(
        self,
        function: Callable[..., Nest],
        module: nn.Module,
        device: torch.device,
        may_record: Callable[[], bool],
    ) -> None:
        self.function, self.module, self.may_record = function, module, may_record
        self.recordings: dict[Hashable, _Recording] = {}
        self._calls, self._has_failed = Counter[Hashable](), False
        self._lock, self._stream = threading.Lock(), torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
        # Results are copied out at once, so all graphs can work in the same memory.
        self._pool = torch.cuda.graph_pool_handle()

    def _record(self, call: Outline, inputs: list[Tensor]) -> _Recording:
        graph, buffers = torch.cuda.CUDAGraph(), [item.clone() for item in inputs]
        with _capturing, torch.cuda.graph(graph, self._pool, self._stream, "thread_local"):
            result = self.function(*rebuild(call, iter(buffers)))
        outline = flatten(result, Tensor, outputs := list[Tensor]())
        return _Recording(graph, buffers, outputs, outline, list(_weights_of(self.module)))

    def _find(self, call: Outline, inputs: list[Tensor]) -> _Recording | None:
        key = (call, *((item.shape, item.dtype) for item in inputs))
        self._calls[key] += 1
        is_due = self._calls[key] == WARM_UP_CALLS + 1 and len(self.recordings) < MOST_GRAPHS
        if is_due and not self._has_failed and self.may_record():
            try:
                self.recordings[key] = self._record(call, inputs)
            except RuntimeError as error:
                self._has_failed = True
                message = (
                    f"the network runs without a CUDA graph, which is slower: {first_line(error)}"
                )
                warnings.warn(message, FallbackWarning, stacklevel=3)
        return self.recordings.get(key)

    def _run(self, arguments: Nest) -> Nest:
        call = flatten(arguments, Tensor, inputs := list[Tensor]())
        if (recording := self._find(call, inputs)) is None:
            return self.function(*arguments)
        for buffer, item in zip(recording.inputs, inputs, strict=True):
            buffer.copy_(item)
        recording.graph.replay()
        return rebuild(recording.outline, (item.clone() for item in recording.outputs))

    def __call__(self, *arguments: Nest) -> Nest:
        callers = torch.cuda.current_stream(self._stream.device)
        with self._lock:
            self._stream.wait_stream(callers)
            with torch.cuda.stream(self._stream):
                result = self._run(arguments)
            callers.wait_stream(self._stream)
        flatten(result, Tensor, outputs := list[Tensor]())
        for item in outputs:
            item.record_stream(callers)
        return result
