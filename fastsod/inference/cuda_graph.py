"""Replaying a network as a CUDA graph: at a small batch, launching its kernels takes the time."""

import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

WARM_UP_CALLS = 2  # They pack weights and compile kernels, which a graph cannot hold.


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    output: dict[str, Tensor]


class CudaGraph:
    """Calls `function`, and on a GPU records a graph for each set of shapes that keeps coming."""

    def __init__(self, function: Callable[..., dict[str, Tensor]]) -> None:
        self.function = function
        self._calls: dict[tuple[torch.Size, ...], int] = {}
        self._recordings: dict[tuple[torch.Size, ...], _Recording] = {}
        self._lock = threading.Lock()  # A recording has one set of buffers.

    def _record(self, inputs: Sequence[Tensor]) -> _Recording:
        graph, buffers = torch.cuda.CUDAGraph(), [item.clone() for item in inputs]
        stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            self.function(*buffers)  # cuBLAS makes a workspace on its first use of a stream.
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            output = self.function(*buffers)
        return _Recording(graph, buffers, output)

    def __call__(self, *inputs: Tensor) -> dict[str, Tensor]:
        if not inputs[0].is_cuda:
            return self.function(*inputs)
        shapes = tuple(item.shape for item in inputs)
        with self._lock, torch.cuda.device(inputs[0].device):
            self._calls[shapes] = self._calls.get(shapes, 0) + 1
            if self._calls[shapes] <= WARM_UP_CALLS:
                return self.function(*inputs)
            if shapes not in self._recordings:
                self._recordings[shapes] = self._record(inputs)
            recording = self._recordings[shapes]
            for buffer, item in zip(recording.inputs, inputs, strict=True):
                buffer.copy_(item)
            recording.graph.replay()
            return {name: item.clone() for name, item in recording.output.items()}
