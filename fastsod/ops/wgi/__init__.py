"""The fused, grouped RGB-depth interaction of WGI-Net."""

import operator
from typing import Any

import torch
from torch import Tensor

from fastsod.native.extensions import triton_kernels
from fastsod.ops.checks import autocast, check_tensor
from fastsod.ops.dispatch import REFERENCE, choose_backend, uses_triton
from fastsod.ops.precision import convolution_precision
from fastsod.ops.registry import Context, Shape, overridable, register
from fastsod.ops.samples import random_map, wgi_arguments
from fastsod.ops.tensors import as_dtype, empty_map, needs_grad
from fastsod.ops.trials import TRIALS, Trial, Variant
from fastsod.ops.wgi import reference
from fastsod.ops.wgi.cpu import CpuKernels
from fastsod.support.errors import InputError


@overridable
def wgi_fusion(
    rgb: Tensor,
    depth: Tensor,
    residual: Tensor | None,
    conv_weight: Tensor,
    conv_bias: Tensor,
    gate_weight: Tensor,
    gate_bias: Tensor,
    mix_weight: Tensor,
    mix_bias: Tensor,
) -> Tensor:
    """Convolve and gate each group of `depth`, mix it with `rgb`, and add `residual`.

    Under autocast, inputs are cast as for a convolution. The kernels return channels-last maps,
    and are fastest when given them.

    Args:
        rgb: (B, C, H, W), like `depth`. Groups are runs of g channels.
        residual: (B, C_out, H, W), or None.
        conv_weight: (C, g, 3, 3), with `conv_bias` (C).
        gate_weight: (C, g, 1, 1), with `gate_bias` (C).
        mix_weight: (C_out, 2C, 1, 1), with `mix_bias` (C_out). Its inputs are ordered rgb group 1,
            depth group 1, rgb group 2, and so on.
    """
    arguments = autocast(
        rgb, depth, residual, conv_weight, conv_bias, gate_weight, gate_bias, mix_weight, mix_bias
    )
    _check(*arguments)
    unsupported = None if rgb.shape[0] else "its batch is empty"
    backend = choose_backend("wgi", rgb, unsupported, lambda: _variant(*arguments))
    if backend == REFERENCE:
        return reference.wgi_fusion(*arguments)
    rgb, depth, *others = arguments
    if uses_triton(backend, rgb):
        # Those kernels read channels-last only. Converted here, the copies are what autograd keeps,
        # and the backward pass does not copy again.
        rgb, depth = (x.contiguous(memory_format=torch.channels_last) for x in (rgb, depth))
    out: Tensor = _forward_op(rgb, depth, *others, backend)[0]
    return out


def _check(rgb: Tensor, depth: Tensor, residual: Tensor | None, *weights: Tensor) -> None:
    conv_weight, conv_bias, gate_weight, gate_bias, mix_weight, mix_bias = weights
    check_tensor("rgb", rgb, ("B", "C", "H", "W"))
    batch, channels, height, width = rgb.shape
    alike = ((rgb.dtype,), rgb.device)
    check_tensor("depth", depth, rgb.shape, *alike)
    check_tensor("conv_weight", conv_weight, (channels, "g", 3, 3), *alike)
    check_tensor("mix_weight", mix_weight, ("C_out", 2 * channels, 1, 1), *alike)
    group_width, out_channels = conv_weight.shape[1], mix_weight.shape[0]
    if channels * height * width == 0 or out_channels == 0:
        raise InputError(f"rgb {tuple(rgb.shape)} and mix_weight may be empty in the batch only")
    if group_width == 0 or channels % group_width:
        raise InputError(f"conv_weight's groups of {group_width} do not divide {channels} channels")
    check_tensor("conv_bias", conv_bias, (channels,), *alike)
    check_tensor("gate_weight", gate_weight, (channels, group_width, 1, 1), *alike)
    check_tensor("gate_bias", gate_bias, (channels,), *alike)
    check_tensor("mix_bias", mix_bias, (out_channels,), *alike)
    if residual is not None:
        check_tensor("residual", residual, (batch, out_channels, height, width), *alike)


def _variant(rgb: Tensor, depth: Tensor, residual: Tensor | None, *weights: Tensor) -> Variant:
    widths = (*weights[0].shape[:2], weights[-1].shape[0], int(residual is not None))
    with_backward = needs_grad(rgb, depth, residual, *weights)
    return Variant(
        convolution_precision(rgb.dtype), tuple(map(operator.index, widths)), with_backward
    )


def _trial(variant: Variant, generator: torch.Generator) -> Trial:
    channels, group, outputs, has_residual = variant.widths
    batch, size = 2, (17, 19)  # several tiles, the last of them ragged
    rgb, depth, residual, *weights = wgi_arguments(
        batch, channels, channels // group, outputs, *size, generator
    )
    inputs = [rgb, depth, *weights]
    inputs += [random_map(batch, outputs, *size, generator=generator)] * variant.with_backward

    def added(like: Tensor) -> Tensor | None:
        return residual.to(like) if has_residual else None

    def kernel(rgb: Tensor, depth: Tensor, *others: Tensor) -> list[Tensor]:
        kernels, weights = triton_kernels("wgi"), others[:6]
        out, gates = kernels.forward(rgb, depth, added(rgb), weights)
        return [
            out,
            *(kernels.backward(*others[6:], rgb, depth, weights, gates) if others[6:] else ()),
        ]

    def exact(rgb: Tensor, depth: Tensor, *weights: Tensor) -> Tensor:
        return reference.wgi_fusion(rgb, depth, added(rgb), *weights)

    return Trial(inputs, kernel, exact, variant.with_backward)


def _kernels(backend: str, rgb: Tensor) -> Any:
    return triton_kernels("wgi") if uses_triton(backend, rgb) else CpuKernels(backend)


def _forward(
    rgb: Tensor,
    depth: Tensor,
    residual: Tensor | None,
    conv_weight: Tensor,
    conv_bias: Tensor,
    gate_weight: Tensor,
    gate_bias: Tensor,
    mix_weight: Tensor,
    mix_bias: Tensor,
    backend: str,
) -> tuple[Tensor, Tensor]:
    """The result, and a (B, C) note on the gates that only the same kernels' backward reads."""
    weights = (conv_weight, conv_bias, gate_weight, gate_bias, mix_weight, mix_bias)
    out, note = _kernels(backend, rgb).forward(rgb, depth, residual, weights)
    return as_dtype(out, rgb.dtype), note


def _forward_outputs(rgb: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    mix_bias = others[-2]
    return empty_map(rgb, mix_bias.shape[0]), rgb.new_empty(rgb.shape[:2], dtype=torch.float32)


def _backward(
    grad_out: Tensor, rgb: Tensor, depth: Tensor, weights: list[Tensor], note: Tensor, backend: str
) -> list[Tensor]:
    grads = _kernels(backend, rgb).backward(grad_out, rgb, depth, weights, note)
    return [as_dtype(grad, rgb.dtype) for grad in grads]


def _backward_outputs(
    grad_out: Tensor, rgb: Tensor, depth: Tensor, weights: list[Tensor], *_: object
) -> list[Tensor]:
    map_grads = [empty_map(rgb, rgb.shape[1]), empty_map(rgb, rgb.shape[1])]
    return map_grads + [weight.new_empty(weight.shape) for weight in weights]


def _save(ctx: Context, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    rgb, depth, _, *weights, ctx.backend = inputs
    ctx.save_for_backward(rgb, depth, *weights, output[1])


def _differentiate(ctx: Context, grad_out: Tensor) -> tuple[Tensor | None, ...]:
    rgb, depth, *weights, note = ctx.saved_tensors
    grad_rgb, grad_depth, *weight_grads = _backward_op(
        grad_out, rgb, depth, weights, note, ctx.backend
    )
    return grad_rgb, grad_depth, grad_out if ctx.needs_input_grad[2] else None, *weight_grads, None


def _flops(rgb: Shape, conv_weight: Shape, mix_weight: Shape) -> int:
    each_pixel, gates = conv_weight.numel() + mix_weight.numel(), conv_weight[:2].numel()
    return 2 * rgb[0] * (rgb[2:].numel() * each_pixel + gates)


TRIALS["wgi"] = _trial
_forward_op = register(
    "wgi_fusion",
    _forward,
    _forward_outputs,
    (_save, _differentiate),
    flops=lambda *shapes, out_shape: _flops(shapes[0], shapes[3], shapes[7]),
)
_backward_op = register(
    "wgi_fusion_backward",
    _backward,
    _backward_outputs,
    flops=lambda _, rgb, __, weights, *___, out_shape: 2 * _flops(rgb, weights[0], weights[4]),
)
