"""Non-local attention that never holds the N×M matrix."""

from typing import Any

import torch
from torch import Tensor

from fastsod.errors import InputError
from fastsod.extensions import triton_kernels
from fastsod.ops import attention_reference
from fastsod.ops.checks import autocast, check_tensor
from fastsod.ops.dispatch import choose_backend, dense_float, launch, uses_triton


def nonlocal_attention(q: Tensor, k: Tensor, v: Tensor, scale: float = 1.0) -> Tensor:
    """softmax(scale · q kᵀ) v with one head: (B, N, Dk), (B, M, Dk), (B, M, Dv) -> (B, N, Dv).

    Logits accumulate in fp32 whatever the inputs' dtype. Under autocast, inputs are cast as for a
    matrix product.
    """
    q, k, v = autocast(q), autocast(k), autocast(v)
    check_tensor("q", q, ("B", "N", "Dk"))
    check_tensor("k", k, (q.shape[0], "M", q.shape[2]), (q.dtype,), q.device)
    check_tensor("v", v, (q.shape[0], k.shape[1], "Dv"), (q.dtype,), q.device)
    if k.shape[1] == 0:
        raise InputError("k must hold at least one key")
    backend = choose_backend("attention", q)
    if backend == "reference" or q.numel() == 0 or v.numel() == 0:
        return attention_reference.nonlocal_attention(q, k, v, scale)
    out: Tensor = _forward(q, k, v, float(scale), backend)[0]
    return out


def _sizes(q: Tensor, v: Tensor) -> tuple[int, ...]:
    return q.shape[0], q.shape[1], v.shape[1], q.shape[2], v.shape[2]


@torch.library.custom_op("fastsod::nonlocal_attention", mutates_args=())
def _forward(q: Tensor, k: Tensor, v: Tensor, scale: float, backend: str) -> tuple[Tensor, Tensor]:
    if uses_triton(backend, q):
        out, softmax_stats = _forward_outputs(q, k, v)
        inputs = (tensor.contiguous() for tensor in (q, k, v))
        triton_kernels("attention").forward(*inputs, out, softmax_stats, scale)
        return out, softmax_stats
    q32, k32, v32 = dense_float(q), dense_float(k), dense_float(v)
    out, softmax_stats = _forward_outputs(q32, k32, v32)
    launch(
        "attention_forward",
        backend,
        q.device,
        q32,
        k32,
        v32,
        out,
        softmax_stats,
        _sizes(q, v),
        scale,
    )
    return out.to(q.dtype), softmax_stats


def _forward_outputs(q: Tensor, k: Tensor, v: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    # Each query's largest logit and reciprocal sum. Folded into one log-sum-exp, the sum would be
    # rounded away beside a logit of 1e4.
    softmax_stats = q.new_empty((q.shape[0], q.shape[1], 2), dtype=torch.float32)
    return q.new_empty((q.shape[0], q.shape[1], v.shape[2])), softmax_stats


@torch.library.custom_op("fastsod::nonlocal_attention_backward", mutates_args=())
def _backward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    softmax_stats: Tensor,
    grad_out: Tensor,
    scale: float,
    backend: str,
) -> tuple[Tensor, Tensor, Tensor]:
    if uses_triton(backend, q):
        grads = _backward_outputs(q, k, v)
        saved = (tensor.contiguous() for tensor in (q, k, v, out, softmax_stats, grad_out))
        triton_kernels("attention").backward(*saved, *grads, scale)
        return grads
    inputs = [dense_float(tensor) for tensor in (q, k, v, out, softmax_stats, grad_out)]
    grad_q, grad_k, grad_v = grads = _backward_outputs(*inputs)
    launch("attention_backward", backend, q.device, *inputs, *grads, _sizes(q, v), scale)
    return grad_q.to(q.dtype), grad_k.to(q.dtype), grad_v.to(q.dtype)


def _backward_outputs(q: Tensor, k: Tensor, v: Tensor, *_: Any) -> tuple[Tensor, Tensor, Tensor]:
    return q.new_empty(q.shape), k.new_empty(k.shape), v.new_empty(v.shape)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    q, k, v, ctx.scale, ctx.backend = inputs
    ctx.save_for_backward(q, k, v, *output)
    ctx.mark_non_differentiable(output[1])


def _differentiate(ctx: Any, grad_out: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    return *_backward(*ctx.saved_tensors, grad_out, ctx.scale, ctx.backend), None, None


_forward.register_fake(_forward_outputs)
_backward.register_fake(_backward_outputs)
_forward.register_autograd(_differentiate, setup_context=_save)
