"""The registered ops of convolutions that treat each channel by itself. `conv2d` calls them."""

import torch
from torch import Tensor

from fastsod.ops.checks import check_tensor
from fastsod.ops.dispatch import launch
from fastsod.ops.layers.activation import Slope, for_kernel, slope_tensor
from fastsod.ops.layers.maps import dense_map, window_sizes
from fastsod.ops.registry import Context, Shape, register
from fastsod.ops.tensors import dense_float, empty_map


def convolve(
    features: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: int,
    activation: str,
    slope: Slope,
    cache: dict[object, object] | None,
    backend: str,
) -> Tensor:
    """For a (C, 1, k, k) weight. Only the identity activation has a gradient."""
    cache = {} if cache is None else cache
    if "taps" not in cache:
        cache["taps"] = dense_float(weight.squeeze(1).permute(1, 2, 0))
    slope = slope_tensor(slope, weight)
    out: Tensor = _forward_op(
        dense_map(features), cache["taps"], bias, slope, activation, stride, backend
    )
    return out


def _forward(
    features: Tensor,
    taps: Tensor,
    bias: Tensor | None,
    slope: Tensor | None,
    activation: str,
    stride: int,
    backend: str,
) -> Tensor:
    check_tensor("taps", taps, (len(taps), len(taps), features.shape[1]))
    if bias is not None:
        check_tensor("bias", bias, features.shape[1:2])
        bias = dense_float(bias)
    out = _empty_result(features, stride)
    sizes = window_sizes(features, out, len(taps), stride, len(taps) // 2)
    inputs = (dense_map(features), dense_float(taps), bias, for_kernel(activation, slope))
    launch("depthwise", backend, out.device, *inputs, out, sizes)
    return out


def _empty_result(features: Tensor, stride: int) -> Tensor:
    return empty_map(features, features.shape[1], [-(-n // stride) for n in features.shape[2:]])


def _backward(
    grad_out: Tensor, features: Tensor, taps: Tensor, stride: int, backend: str
) -> tuple[Tensor, Tensor]:
    """The gradient of the features, and (k² + 1, C) for the taps and then the bias."""
    grads = _backward_outputs(grad_out, features, taps)
    sizes = window_sizes(features, grad_out, len(taps), stride, len(taps) // 2)
    inputs = (dense_map(grad_out), dense_map(features), dense_float(taps))
    launch("depthwise_backward", backend, taps.device, *inputs, *grads, sizes)
    return grads


def _backward_outputs(
    _: Tensor, features: Tensor, taps: Tensor, *__: object
) -> tuple[Tensor, Tensor]:
    side, channels = taps.shape[1:]
    return empty_map(features, channels), taps.new_empty(side**2 + 1, channels, dtype=torch.float32)


def _save(ctx: Context, inputs: tuple[object, ...], _: Tensor) -> None:
    ctx.options = inputs[-2:]
    ctx.save_for_backward(*inputs[:2])


def _differentiate(ctx: Context, grad_out: Tensor) -> tuple[Tensor | None, ...]:
    features, taps = ctx.saved_tensors
    grad, sums = _backward_op(grad_out, features, taps, *ctx.options)
    of_bias = sums[-1] if ctx.needs_input_grad[2] else None
    return grad, sums[:-1].view(taps.shape), of_bias, None, None, None, None


def _flops(result: Shape, taps: Shape) -> int:
    return 2 * result.numel() * taps[:2].numel()


_forward_op = register(
    "depthwise_conv2d",
    _forward,
    lambda *arguments: _empty_result(arguments[0], arguments[-2]),
    (_save, _differentiate),
    flops=lambda _, taps, *__, out_shape: _flops(out_shape, taps),
)
_backward_op = register(
    "depthwise_conv2d_backward",
    _backward,
    _backward_outputs,
    flops=lambda grad, _, taps, *__, out_shape: 2 * _flops(grad, taps),
)
