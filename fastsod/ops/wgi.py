"""The fused, grouped RGB-depth interaction of WGI-Net."""

from typing import Any

import torch
from torch import Tensor

from fastsod.errors import InputError
from fastsod.extensions import triton_kernels
from fastsod.ops import wgi_gates, wgi_reference
from fastsod.ops.checks import autocast, check_tensor
from fastsod.ops.dispatch import choose_backend, uses_triton
from fastsod.ops.wgi_cpu import CpuPasses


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

    Under autocast, inputs are cast as for a convolution. The kernels work channels-last and return
    that layout; inputs in another are copied.

    Args:
        rgb: (B, C, H, W), like `depth`. Groups are runs of g channels.
        residual: (B, C_out, H, W), or None.
        conv_weight: (C, g, 3, 3), with `conv_bias` (C).
        gate_weight: (C, g, 1, 1), with `gate_bias` (C).
        mix_weight: (C_out, 2C, 1, 1), with `mix_bias` (C_out). Its inputs are ordered rgb group 1,
            depth group 1, rgb group 2, and so on.
    """
    rgb, depth = autocast(rgb), autocast(depth)
    residual = None if residual is None else autocast(residual)
    weights = [
        autocast(weight)
        for weight in (conv_weight, conv_bias, gate_weight, gate_bias, mix_weight, mix_bias)
    ]
    _check(rgb, depth, residual, *weights)
    backend = choose_backend("wgi", rgb)
    if backend == "reference" or rgb.shape[0] == 0:
        return wgi_reference.wgi_fusion(rgb, depth, residual, *weights)
    # Converted here, the copies are what autograd keeps, and the backward pass does not copy again.
    rgb, depth = (x.contiguous(memory_format=torch.channels_last) for x in (rgb, depth))
    out: Tensor = _forward(rgb, depth, residual, *weights, backend)[0]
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


def _passes(backend: str, rgb: Tensor) -> tuple[Any, torch.dtype]:
    """The device's kernels, and the dtype that they read."""
    if uses_triton(backend, rgb):
        return triton_kernels("wgi"), rgb.dtype
    return CpuPasses(backend), torch.float32


def _pixels_first(features: Tensor, dtype: torch.dtype) -> Tensor:
    return features.permute(0, 2, 3, 1).to(dtype).contiguous()


def _channels_first(features: Tensor, dtype: torch.dtype) -> Tensor:
    return features.to(dtype).permute(0, 3, 1, 2)


@torch.library.custom_op("fastsod::wgi_fusion", mutates_args=())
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
) -> tuple[Tensor, Tensor, Tensor]:
    passes, dtype = _passes(backend, rgb)
    depth = _pixels_first(depth, dtype)
    means = wgi_gates.tap_means(passes.rim_sums(depth), rgb.shape[2] * rgb.shape[3])
    with torch.autocast(rgb.device.type, enabled=False):
        conv_mean, gates = wgi_gates.forward(means, conv_weight, conv_bias, gate_weight, gate_bias)
    out = passes.forward(
        _pixels_first(rgb, dtype),
        depth,
        None if residual is None else _pixels_first(residual, dtype),
        *(weight.to(dtype).contiguous() for weight in (conv_weight, conv_bias)),
        gates,
        *(weight.to(dtype).contiguous() for weight in (mix_weight, mix_bias)),
    )
    return _channels_first(out, rgb.dtype), conv_mean, gates


def _empty_features(like: Tensor, channels: int) -> Tensor:
    return like.new_empty((like.shape[0], *like.shape[2:], channels)).permute(0, 3, 1, 2)


@_forward.register_fake
def _forward_outputs(rgb: Tensor, *others: Any) -> tuple[Tensor, Tensor, Tensor]:
    mix_bias = others[-2]
    gates = rgb.new_empty(rgb.shape[:2], dtype=torch.float32)
    return _empty_features(rgb, mix_bias.shape[0]), torch.empty_like(gates), gates


@torch.library.custom_op("fastsod::wgi_fusion_backward", mutates_args=())
def _backward(
    grad_out: Tensor,
    rgb: Tensor,
    depth: Tensor,
    conv_weight: Tensor,
    conv_bias: Tensor,
    gate_weight: Tensor,
    mix_weight: Tensor,
    conv_mean: Tensor,
    gates: Tensor,
    backend: str,
) -> list[Tensor]:
    passes, dtype = _passes(backend, rgb)
    depth = _pixels_first(depth, dtype)
    conv_weight, conv_bias, mix_weight = (
        weight.to(dtype).contiguous() for weight in (conv_weight, conv_bias, mix_weight)
    )
    grad_rgb, grad_gated, grad_gates, *mix_grads = passes.mix_backward(
        _pixels_first(grad_out, dtype),
        _pixels_first(rgb, dtype),
        depth,
        conv_weight,
        conv_bias,
        gates,
        mix_weight,
    )
    with torch.autocast(rgb.device.type, enabled=False):
        grad_mean, *gate_grads = wgi_gates.backward(grad_gates, gates, conv_mean, gate_weight)
    # The convolution's output reaches the result directly and through its mean, so its gradient is
    # grad_gated · gates + shift.
    shift = grad_mean / (rgb.shape[2] * rgb.shape[3])
    grad_depth, *conv_grads = passes.conv_backward(grad_gated, gates, shift, depth, conv_weight)
    return [
        _channels_first(grad_rgb, rgb.dtype),
        _channels_first(grad_depth, rgb.dtype),
        *(grad.to(rgb.dtype) for grad in (*conv_grads, *gate_grads, *mix_grads)),
    ]


@_backward.register_fake
def _backward_outputs(grad_out: Tensor, rgb: Tensor, depth: Tensor, *others: Any) -> list[Tensor]:
    conv_weight, _, gate_weight, mix_weight = others[:4]
    grads = [_empty_features(rgb, rgb.shape[1]), _empty_features(rgb, rgb.shape[1])]
    for weight in (conv_weight, gate_weight, mix_weight):
        grads += [weight.new_empty(weight.shape), weight.new_empty(weight.shape[0])]
    return grads


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor, Tensor]) -> None:
    rgb, depth, _, conv_weight, conv_bias, gate_weight, _, mix_weight, _, ctx.backend = inputs
    ctx.save_for_backward(rgb, depth, conv_weight, conv_bias, gate_weight, mix_weight, *output[1:])
    ctx.mark_non_differentiable(*output[1:])


def _differentiate(ctx: Any, grad_out: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
    grad_rgb, grad_depth, *weight_grads = _backward(grad_out, *ctx.saved_tensors, ctx.backend)
    return grad_rgb, grad_depth, grad_out if ctx.needs_input_grad[2] else None, *weight_grads, None


_forward.register_autograd(_differentiate, setup_context=_save)
