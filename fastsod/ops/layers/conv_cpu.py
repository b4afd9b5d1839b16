"""The registered ops of dense convolutions, on the C++ kernels."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fastsod.native.conv_schemes import conv_sizes
from fastsod.native.extensions import cpu_extension
from fastsod.native.structs import ConvSizes, Part
from fastsod.ops.checks import check_tensor
from fastsod.ops.dispatch import launch
from fastsod.ops.layers.activation import IDENTITY, Slope, for_kernel, slope_tensor
from fastsod.ops.layers.batch_norm import apply_statistics
from fastsod.ops.layers.maps import dense_map, is_bfloat
from fastsod.ops.registry import Context, Shape, register
from fastsod.ops.tensors import as_dtype, dense_float, empty_map
from fastsod.support.errors import InputError


def _sizes(
    features: Tensor, weight: torch.Size, stride: int, dilation: int, is_packed: bool = False
) -> ConvSizes:
    return conv_sizes(features.shape, weight, stride, dilation, is_bfloat(features), is_packed)


def _packed(weight: Tensor, sizes: ConvSizes, backend: str, is_transposed: bool = False) -> Tensor:
    weight = dense_map(as_dtype(weight, torch.float32))
    packed = weight.new_empty(cpu_extension(backend).packed_filter_words(sizes))
    launch("pack_filter", backend, weight.device, weight, is_transposed, packed, sizes)
    return packed


def _result_size(features: Tensor, stride: int) -> tuple[int, int]:
    _, _, height, width = features.shape
    return -(-height // stride), -(-width // stride)


def _empty_result(features: Tensor, outputs: int, stride: int) -> Tensor:
    return empty_map(features, outputs, _result_size(features, stride))


def _run(
    parts: Sequence[Tensor],
    packed: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    activation: str,
    slope: Slope,
    sizes: ConvSizes,
    backend: str,
) -> Tensor:
    alike = ((parts[0].dtype,), parts[0].device)
    for part in parts[1:]:
        check_tensor("features", part, (sizes.batch, "C", sizes.height, sizes.width), *alike)
    if (channels := sum(part.shape[1] for part in parts)) != sizes.inputs:
        raise InputError(f"features must have {sizes.inputs} channels, not {channels}")
    if bias is not None:
        check_tensor("bias", bias, (sizes.outputs,))
        bias = dense_float(bias)
    if residual is not None:
        size = _result_size(parts[0], sizes.stride)
        check_tensor("residual", residual, (sizes.batch, sizes.outputs, *size), *alike)
        residual = dense_map(residual)
    out, fused = _empty_result(parts[0], sizes.outputs, sizes.stride), for_kernel(activation, slope)
    inputs = [Part(dense_map(part), part.shape[1]) for part in parts]
    launch("convolve", backend, out.device, inputs, packed, bias, residual, fused, out, sizes)
    return out


def _inference(
    parts: list[Tensor],
    weight: Tensor,
    packed: Tensor | None,
    bias: Tensor | None,
    residual: Tensor | None,
    stride: int,
    dilation: int,
    activation: str,
    slope: Tensor | None,
    backend: str,
) -> Tensor:
    sizes = _sizes(parts[0], weight.shape, stride, dilation, is_packed=packed is not None)
    packed = _packed(weight, sizes, backend) if packed is None else packed
    return _run(parts, packed, bias, residual, activation, slope, sizes, backend)


def convolve_packed(
    parts: Sequence[Tensor],
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    stride: int,
    dilation: int,
    activation: str,
    slope: Slope,
    cache: dict[object, object] | None,
    backend: str,
) -> Tensor:
    """Without a gradient: the parts are read where they lie, and the packed weight can stay."""
    packed = None
    if cache is not None:
        sizes = _sizes(parts[0], weight.shape, stride, dilation, is_packed=True)
        if (packed := cache.get(key := (backend, sizes.tile, sizes.is_bfloat))) is None:
            packed = cache[key] = _packed(weight, sizes, backend)
    slope = slope_tensor(slope, weight)
    out: Tensor = _inference_op(
        list(parts), weight, packed, bias, residual, stride, dilation, activation, slope, backend
    )
    return out


def _forward(
    features: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    source: Tensor | None,
    statistics: Tensor | None,
    source_slope: Tensor | None,
    source_activation: str,
    is_relu: bool,
    stride: int,
    dilation: int,
    backend: str,
) -> Tensor:
    """The four arguments from `source` are the `Recipe` of `features`, if it has one."""
    activation = "relu" if is_relu else IDENTITY
    return _inference(
        [features], weight, None, bias, residual, stride, dilation, activation, None, backend
    )


def _input_gradient(grad_out: Tensor, weight: Tensor, dilation: int, backend: str) -> Tensor:
    sizes = _sizes(grad_out, weight.transpose(0, 1).shape, 1, dilation)
    packed = _packed(weight, sizes, backend, is_transposed=True)
    return _run([grad_out], packed, None, None, IDENTITY, None, sizes, backend)


def _strided_input_gradient(ctx: Context, grad_out: Tensor, weight: Tensor) -> Tensor:
    stride, dilation, backend = ctx.options
    if weight.shape[2] == 1:
        grad = empty_map(grad_out, weight.shape[1], ctx.size).zero_()
        grad[..., ::stride, ::stride] = _input_gradient_op(grad_out, weight, 1, backend)
        return grad
    like = empty_map(grad_out, weight.shape[1], ctx.size)  # Only its shape and layout are read.
    padding, weight = dilation * (weight.shape[2] // 2), dense_map(as_dtype(weight, grad_out.dtype))
    settings = ([stride] * 2, [padding] * 2, [dilation] * 2, False, [0, 0], 1)
    grads = torch.ops.aten.convolution_backward(
        grad_out, like, weight, None, *settings, [True, False, False]
    )
    return torch.as_tensor(grads[0])


def _filter_gradients(
    grad_out: Tensor, weight: Tensor, features: Tensor, stride: int, dilation: int, backend: str
) -> tuple[Tensor, Tensor]:
    grads = _filter_gradient_outputs(grad_out, weight)
    sizes = _sizes(features, weight.shape, stride, dilation)
    maps = (dense_map(features), dense_map(grad_out))
    launch("filter_gradient", backend, weight.device, *maps, *grads, sizes)
    return grads


def _filter_gradient_outputs(_: Tensor, weight: Tensor, *__: object) -> tuple[Tensor, Tensor]:
    like = weight.new_empty(weight.shape[0], dtype=torch.float32)
    return empty_map(like, weight.shape[1], weight.shape[2:]), like


def _save(ctx: Context, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    features, weight, _, _, *recipe, ctx.source_activation, is_relu = inputs[:9]
    ctx.options, ctx.size = inputs[9:], features.shape[2:]
    kept = [features] if recipe[0] is None else recipe
    ctx.save_for_backward(weight, output if is_relu else None, *kept)


def _differentiate(ctx: Context, grad_out: Tensor) -> tuple[Tensor | None, ...]:
    weight, rectified, *kept = ctx.saved_tensors
    stride, dilation, backend = ctx.options
    if rectified is not None:
        grad_out = torch.ops.aten.threshold_backward(grad_out, rectified, 0)
    grad_out = dense_map(grad_out)
    grads: list[Tensor | None] = [None, None, None, grad_out, *[None] * 8]
    if any(ctx.needs_input_grad[1:3]):
        if len(kept) > 1:
            kept = [apply_statistics(*kept[:2], None, kept[2], ctx.source_activation, backend)]
        grads[1:3] = _filter_gradients_op(grad_out, weight, kept.pop(), *ctx.options)
    if ctx.needs_input_grad[0] and stride > 1:
        grads[0] = _strided_input_gradient(ctx, grad_out, weight)
    elif ctx.needs_input_grad[0]:
        grads[0] = _input_gradient_op(grad_out, weight, dilation, backend)
    return tuple(
        grad if wanted else None for grad, wanted in zip(grads, ctx.needs_input_grad, strict=False)
    )


def flops(result: Shape, weight: Shape) -> int:
    """Of the direct way, as PyTorch counts a convolution."""
    return 2 * result.numel() * weight[1:].numel()


_inference_op = register(
    "conv2d_inference",
    _inference,
    lambda parts, weight, *others: _empty_result(parts[0], weight.shape[0], others[3]),
    flops=lambda _, weight, *__, out_shape: flops(out_shape, weight),
)
convolve = register(
    "conv2d",
    _forward,
    lambda features, weight, *others: _empty_result(features, weight.shape[0], others[-3]),
    (_save, _differentiate),
    flops=lambda _, weight, *__, out_shape: flops(out_shape, weight),
)
_input_gradient_op = register(
    "conv2d_input_gradient",
    _input_gradient,
    lambda grad, weight, *_: empty_map(grad, weight.shape[1]),
    flops=lambda grad, weight, *_, out_shape: flops(grad, weight),
)
_filter_gradients_op = register(
    "conv2d_filter_gradients",
    _filter_gradients,
    _filter_gradient_outputs,
    flops=lambda grad, weight, *_, out_shape: flops(grad, weight),
)
