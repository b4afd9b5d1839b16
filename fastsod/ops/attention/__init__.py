"""Non-local attention whose memory grows linearly with the tokens."""

import operator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from fastsod.native.extensions import triton_kernels
from fastsod.ops.attention import reference
from fastsod.ops.attention.cpu import CpuKernels
from fastsod.ops.checks import autocast, check_tensor
from fastsod.ops.dispatch import REFERENCE, choose_backend, uses_triton
from fastsod.ops.precision import product_precision
from fastsod.ops.registry import Context, Shape, overridable, register
from fastsod.ops.samples import attention_arguments
from fastsod.ops.tensors import as_dtype, needs_grad
from fastsod.ops.trials import TRIALS, Trial, Variant
from fastsod.support.errors import InputError


def _unsupported(q: Tensor, v: Tensor, scale: float | Tensor) -> str | None:
    if isinstance(scale, Tensor) and scale.requires_grad:
        return "only the reference gives the scale a gradient"
    if v.shape[1] == 1:
        return "with one key, only the reference gives q and k gradients of exactly zero"
    return None if q.numel() and v.numel() else "its input is empty"


@overridable
def nonlocal_attention(q: Tensor, k: Tensor, v: Tensor, scale: float | Tensor = 1.0) -> Tensor:
    """softmax(scale · q kᵀ) v with one head: (B, N, Dk), (B, M, Dk), (B, M, Dv) -> (B, N, Dv).

    Logits accumulate in fp32 whatever the inputs' dtype. Under autocast, inputs are cast as for a
    matrix product. A `scale` that needs a gradient gets it from the reference, whose memory is
    quadratic; to keep the kernel, multiply `q` by it instead.
    """
    q, k, v = autocast(q, k, v)
    check_tensor("q", q, ("B", "N", "Dk"))
    check_tensor("k", k, (q.shape[0], "M", q.shape[2]), (q.dtype,), q.device)
    check_tensor("v", v, (q.shape[0], k.shape[1], "Dv"), (q.dtype,), q.device)
    if k.shape[1] == 0:
        raise InputError("k must hold at least one key")
    if isinstance(scale, Tensor):
        if scale.numel() != 1:
            raise InputError(f"scale must be one number, not of shape {tuple(scale.shape)}")
        scale = scale.reshape(())
    backend = choose_backend("attention", q, _unsupported(q, v, scale), lambda: _variant(q, k, v))
    if backend == REFERENCE:
        return reference.nonlocal_attention(q, k, v, scale)
    out: Tensor = _forward_op(q, k, v, float(scale), needs_grad(q, k, v), backend)[0]
    return out


def _variant(q: Tensor, k: Tensor, v: Tensor) -> Variant:
    widths = (operator.index(q.shape[2]), operator.index(v.shape[2]))
    return Variant(product_precision(q.dtype), widths, needs_grad(q, k, v))


def _trial(variant: Variant, generator: torch.Generator) -> Trial:
    scale = variant.widths[0] ** -0.5
    key_width, value_width = variant.widths
    inputs = attention_arguments(2, 141, 301, key_width, value_width, generator)
    inputs += [torch.randn(2, 141, value_width, generator=generator)] * variant.with_backward

    def kernel(q: Tensor, k: Tensor, v: Tensor, *grad_out: Tensor) -> list[Tensor]:
        out, softmaxes, kept = _forward(q, k, v, scale, variant.with_backward, "triton")
        if not grad_out:
            return [out]
        return [out, *_backward([q, k, v, out], softmaxes, kept, grad_out[0], scale, "triton")]

    exact = partial(reference.nonlocal_attention, scale=scale)
    return Trial(inputs, kernel, exact, variant.with_backward)


def _kernels(backend: str, q: Tensor) -> Any:
    return triton_kernels("attention") if uses_triton(backend, q) else CpuKernels(backend)


def _forward(
    q: Tensor, k: Tensor, v: Tensor, scale: float, for_backward: bool, backend: str
) -> tuple[Tensor, Tensor, Tensor]:
    kernels = _kernels(backend, q)
    softmaxes, kept = kernels.empty_notes(q, k, for_backward)
    return as_dtype(kernels.forward(q, k, v, softmaxes, kept, scale), q.dtype), softmaxes, kept


def _forward_outputs(
    q: Tensor, k: Tensor, v: Tensor, scale: float, for_backward: bool, backend: str
) -> tuple[Tensor, Tensor, Tensor]:
    softmaxes, kept = _kernels(backend, q).empty_notes(q, k, for_backward)
    return q.new_empty((q.shape[0], q.shape[1], v.shape[2])), softmaxes, kept


def _backward(
    saved: list[Tensor],
    softmaxes: Tensor,
    kept: Tensor,
    grad_out: Tensor,
    scale: float,
    backend: str,
) -> list[Tensor]:
    grads = _kernels(backend, grad_out).backward(saved, softmaxes, kept, grad_out, scale)
    return [as_dtype(grad, grad_out.dtype) for grad in grads]


def _backward_outputs(saved: list[Tensor], *_: object) -> list[Tensor]:
    return [tensor.new_empty(tensor.shape) for tensor in saved[:3]]


def _save(ctx: Context, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    q, k, v, ctx.scale, _, ctx.backend = inputs
    ctx.save_for_backward(q, k, v, *output)


def _differentiate(ctx: Context, grad_out: Tensor) -> tuple[Tensor | None, ...]:
    *saved, softmaxes, kept = ctx.saved_tensors
    grads = _backward_op(saved, softmaxes, kept, grad_out, ctx.scale, ctx.backend)
    return *grads, None, None, None


def _flops(q: Shape, _: Shape, v: Shape, *__: object, out_shape: object = None) -> int:
    return 2 * q[0] * q[1] * v[1] * (q[2] + v[2])


TRIALS["attention"] = _trial
_forward_op = register(
    "nonlocal_attention", _forward, _forward_outputs, (_save, _differentiate), flops=_flops
)
_backward_op = register(
    "nonlocal_attention_backward",
    _backward,
    _backward_outputs,
    flops=lambda saved, *_, out_shape: 2 * _flops(*saved),
)
