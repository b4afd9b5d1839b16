"""Attention on the C++ kernels; `fastsod.kernels.attention` has the same calls for a GPU.

The kernels read and write fp32. Where the processor can, they multiply bf16 inputs as bf16.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from fastsod.native.structs import AttentionSizes
from fastsod.ops.dispatch import launch
from fastsod.ops.tensors import dense_float

# What the backward pass need not recompute: every weight of a small call, else this many words for
# each query, which hold its first weights or a list of those that matter.
SMALL_CALL_WEIGHTS = 2**24
KEPT_WORDS = 1024
SOFTMAX_WORDS = 4  # the Softmax of csrc/cpu/attention/attention.h


def _sizes(q: Tensor, v: Tensor, kept: Tensor) -> AttentionSizes:
    batch, queries, key_width = q.shape
    _, keys, value_width = v.shape
    is_bfloat = q.dtype == torch.bfloat16
    return AttentionSizes(batch, queries, keys, key_width, value_width, kept.shape[2], is_bfloat)


@dataclass(frozen=True)
class CpuKernels:
    backend: str

    def empty_notes(self, q: Tensor, k: Tensor, for_backward: bool) -> tuple[Tensor, Tensor]:
        """Room for what `forward` tells `backward`: each query's softmax, and its kept weights."""
        batch, queries, _ = q.shape
        words = k.shape[1] if for_backward else 0
        if words > KEPT_WORDS and batch * queries * words > SMALL_CALL_WEIGHTS:
            words = KEPT_WORDS
        softmaxes = q.new_empty((batch, queries, SOFTMAX_WORDS), dtype=torch.int32)
        return softmaxes, softmaxes.new_empty((batch, queries, words))

    def forward(
        self, q: Tensor, k: Tensor, v: Tensor, softmaxes: Tensor, kept: Tensor, scale: float
    ) -> Tensor:
        inputs = dense_float(q), dense_float(k), dense_float(v)
        sizes = _sizes(q, v, kept)
        out = inputs[0].new_empty((sizes.batch, sizes.queries, sizes.value_width))
        arguments = (*inputs, out, softmaxes, kept, sizes, scale)
        launch("attention_forward", self.backend, q.device, *arguments)
        return out

    def backward(
        self, saved: list[Tensor], softmaxes: Tensor, kept: Tensor, grad_out: Tensor, scale: float
    ) -> list[Tensor]:
        """The gradients of q, k and v, from those three and the result."""
        inputs = [dense_float(tensor) for tensor in saved]
        grads = [tensor.new_empty(tensor.shape) for tensor in inputs[:3]]
        sizes = _sizes(saved[0], saved[2], kept)
        arguments = (*inputs, softmaxes, kept, dense_float(grad_out), *grads, sizes, scale)
        launch("attention_backward", self.backend, grad_out.device, *arguments)
        return grads
