"""Steps for layers. Each function takes the arguments of the one that it is for."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from fastsod.graph.lowering.arithmetic import ARITHMETIC, activate, activation_of
from fastsod.graph.lowering.builder import CHANNELS_LAST, Builder, NoKernelError, Value, floats
from fastsod.graph.nodes import Function
from fastsod.native.activations import IDENTITY
from fastsod.native.structs import Size
from fastsod.ops.layers import conv, max_pool, resize
from fastsod.ops.layers.activation import Slope, has_one_slope
from fastsod.ops.layers.maps import Pair, same_on_both_axes
from fastsod.runtime import layers
from fastsod.runtime.convolutions import Conv, Depthwise
from fastsod.runtime.step import Floats, Step, View


def _bias(bias: object, outputs: int) -> Floats:
    return np.zeros(outputs, np.float32) if bias is None else floats(bias)


def _add_map(builder: Builder, step: Step, batch: int, channels: int, size: Sequence[int]) -> Value:
    return builder.add(step, (batch, channels, *size), CHANNELS_LAST)


def _linear(builder: Builder, features: Value, weight: Tensor, bias: Tensor | None) -> Value:
    if (matrix := floats(weight)).ndim != 2:
        raise NoKernelError
    step = Conv((builder.rows_of(features),), matrix[:, None, None], _bias(bias, len(matrix)))
    return builder.add(step, (*features.shape[:-1], len(matrix)))


def _patches(builder: Builder, features: Value, weight: Tensor, bias: Tensor | None) -> Value:
    """A convolution whose windows tile the map is a linear layer on each window's values."""
    windows = features.viewed(
        lambda layout: (
            layout.unfold(2, weight.shape[2], weight.shape[2])
            .unfold(3, weight.shape[3], weight.shape[3])
            .permute(0, 2, 3, 4, 5, 1)
        )
    )
    rows = builder.dense(windows).viewed(lambda layout: layout.flatten(3))
    result = _linear(builder, rows, weight.permute(0, 2, 3, 1).flatten(1), bias)
    return result.viewed(lambda layout: layout.permute(0, 3, 1, 2))


def _convolution(
    builder: Builder, parts: Sequence[Value], weight: Tensor, bias: Tensor | None, *settings: Any
) -> Value:
    stride, padding, dilation, groups = (tuple(s) if isinstance(s, list) else s for s in settings)
    if not isinstance(weight, Tensor) or len(parts[0].shape) != 4:
        raise NoKernelError
    step, reach = same_on_both_axes(stride), same_on_both_axes(dilation)
    is_unpadded = padding in (0, (0, 0), "valid") and (groups, reach) == (1, 1)
    if is_unpadded and weight.shape[2:] == (step, step) != (1, 1):
        joined = parts[0] if len(parts) == 1 else ARITHMETIC["cat"](builder, parts, 1)
        return _patches(builder, joined, weight, bias)
    is_depthwise = groups != 1
    if conv.unknown_shape(weight.shape, stride, padding, dilation, groups) or not (step and reach):
        raise NoKernelError
    maps, shifts = tuple(map(builder.map_of, parts)), _bias(bias, len(weight))
    layer = (
        Depthwise(maps[0], floats(weight[:, 0].permute(1, 2, 0)), shifts, stride=step)
        if is_depthwise
        else Conv(maps, floats(weight.permute(CHANNELS_LAST)), shifts, stride=step, dilation=reach)
    )
    return _add_map(builder, layer, maps[0].batch, len(weight), layer.result(0).size)


def _finished(
    builder: Builder, result: Value, residual: Value | None, activation: str, slope: Slope
) -> Value:
    """`fuse_elementwise` moves these into the layer's kernel, where their shapes allow."""
    result = result if residual is None else builder.elementwise(result, c=residual)
    return result if activation == IDENTITY else activate(builder, result, activation, slope)


def _conv2d(
    builder: Builder,
    features: Value | Sequence[Value],
    weight: Tensor,
    bias: Tensor | None,
    stride: Pair,
    padding: Pair | str,
    dilation: Pair,
    groups: int,
    residual: Value | None = None,
    activation: str = IDENTITY,
    slope: Slope = None,
) -> Value:
    parts = list(features) if isinstance(features, Sequence) else [features]
    result = _convolution(builder, parts, weight, bias, stride, padding, dilation, groups)
    return _finished(builder, result, residual, activation, slope)


def _conv_transpose2d(
    builder: Builder, features: Value, weight: Tensor, bias: Tensor | None, *settings: Pair
) -> Value:
    """If its windows tile the result, it is a linear layer that gives each pixel a window."""
    if not isinstance(weight, Tensor) or len(features.shape) != 4:
        raise NoKernelError
    (_, outputs, side, width), (batch, _, rows, columns) = weight.shape, features.shape
    if side != width or list(map(same_on_both_axes, settings)) != [side, 0, 0, 1, 1]:
        raise NoKernelError
    pixels = features.viewed(lambda layout: layout.permute(CHANNELS_LAST))
    shifts = bias.repeat(side**2) if isinstance(bias, Tensor) else bias
    windows = _linear(builder, pixels, weight.permute(2, 3, 1, 0).flatten(0, 2), shifts)
    lines = windows.viewed(lambda t: t.view(batch, rows, columns, side, -1).transpose(2, 3))
    shape = (batch, rows * side, columns * side, outputs)
    return builder.dense(lines).viewed(lambda layout: layout.view(shape).permute(0, 3, 1, 2))


def _batch_norm(
    builder: Builder,
    features: Value,
    statistics: Tensor,
    residual: Value | None = None,
    activation: str = IDENTITY,
    slope: Slope = None,
    **_: object,
) -> tuple[Value]:
    step = layers.BatchNorm(source := builder.map_of(features), floats(statistics))
    if residual is None and has_one_slope(slope):
        step, activation = replace(step, activation=activation_of(activation, slope)), IDENTITY
    result = _add_map(builder, step, source.batch, source.channels, source.size)
    return (_finished(builder, result, residual, activation, slope),)


def _layer_norm(
    builder: Builder,
    features: Value,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Value:
    if len(normalized_shape) != 1:
        raise NoKernelError
    rows = builder.rows_of(features)
    scales = np.ones(rows.channels, np.float32) if weight is None else floats(weight)
    step = layers.LayerNorm(rows, scales, _bias(bias, rows.channels), float(eps))
    return builder.add(step, features.shape)


def _max_pool2d(
    builder: Builder,
    features: Value,
    kernel_size: Pair,
    stride: Pair | None,
    padding: Pair,
    dilation: Pair,
    ceil_mode: bool,
) -> Value:
    side, step, margin = map(same_on_both_axes, (kernel_size, stride or kernel_size, padding))
    if side is None or step is None or margin is None or same_on_both_axes(dilation) != 1:
        raise NoKernelError
    source = builder.map_of(features)
    size = Size(*max_pool.pooled_size(features.layout, [side, step, margin], ceil_mode))
    pool = layers.MaxPool(source, size, side, step, margin)
    return _add_map(builder, pool, source.batch, source.channels, size)


def _resample(builder: Builder, features: Value, matrices: Sequence[Tensor]) -> Value:
    source, size = builder.map_of(features), Size(*map(len, matrices))
    down, across = (
        (a.numpy(), b.numpy(), c.numpy()) for a, b, c in map(resize.compressed, matrices)
    )
    step = layers.Resample(source, size, down, across)
    return _add_map(builder, step, source.batch, source.channels, size)


def _interpolate(
    builder: Builder,
    features: Value,
    size: resize.Scale,
    scale_factor: resize.Scale,
    mode: str,
    align_corners: bool | None,
    may_alias: bool,
) -> Value:
    target = resize.target_size(features.layout, size, scale_factor)
    if not target or mode not in resize.MODES or len(features.shape) != 4:
        raise NoKernelError
    if target == list(features.shape[2:]):
        return features
    axes = zip(features.shape[2:], target, strict=True)
    matrices = [resize.axis_matrix(*axis, 1, mode, bool(align_corners)) for axis in axes]
    return _resample(builder, features, matrices)


def _sum_resized_taps(
    builder: Builder, taps: Value, size: Sequence[int], align_corners: bool
) -> Value:
    axes = zip(taps.shape[2:], size, strict=True)
    matrices = [
        resize.axis_matrix(n // 3, length, 3, "bilinear", align_corners) for n, length in axes
    ]
    return _resample(builder, taps, matrices)


def _averaging(
    builder: Builder, features: Value, pool: Callable[..., Tensor], *settings: Any
) -> Value:
    """Average pooling treats the axes apart, so its answer to impulses gives each one's matrix."""
    if len(features.shape) != 4:
        raise NoKernelError
    matrices = []
    for axis, length in enumerate(features.shape[2:]):
        own = (item[-axis] if isinstance(item, Sequence) else item for item in settings)
        impulses = torch.eye(length, dtype=torch.float64, device="cpu")
        matrices.append(pool(impulses, *(length if item is None else item for item in own)).T)
    return _resample(builder, features, matrices)


def _avg_pool2d(
    builder: Builder,
    features: Value,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Value:
    if divisor_override:
        raise NoKernelError
    window = (kernel_size, stride or kernel_size, padding, ceil_mode, count_include_pad)
    return _averaging(builder, features, F.avg_pool1d, *window)


def _adaptive_avg_pool2d(builder: Builder, features: Value, output_size: Pair) -> Value:
    return _averaging(builder, features, F.adaptive_avg_pool1d, output_size)


def _pad(
    builder: Builder, features: Value, pad: Sequence[int], mode: str = "", value: object = None
) -> Value:
    if not any(pad):
        return features
    if mode not in ("", "constant") or value or len(pad) != 4 or len(features.shape) != 4:
        raise NoKernelError
    eyes = (torch.eye(n, device="cpu") for n in features.shape[2:])
    matrices = [F.pad(eye, (0, 0, *own)) for eye, own in zip(eyes, (pad[2:], pad[:2]), strict=True)]
    return _resample(builder, features, matrices)


def _lstm_gates(builder: Builder, gates: Value, cell: Value | None) -> list[Value]:
    source = builder.map_of(gates)
    step = layers.LstmGates(source, None if cell is None else builder.map_of(cell))
    shape = (3, source.batch, source.channels // 4, *source.size)
    state = builder.add(step, shape, (0, 1, 3, 4, 2))
    return [Value(state.buffer, layout) for layout in state.layout]


def _attention(builder: Builder, q: Value, k: Value, v: Value, scale: float = 1.0) -> Value:
    """Over the last two axes of (..., tokens, width)."""
    rank = len(q.shape)
    is_alike = q.shape[:-2] == k.shape[:-2] == v.shape[:-2]
    if not (is_alike and rank <= 4 and isinstance(scale, float | int)):
        raise NoKernelError

    def heads(operand: Value) -> View:
        value = builder.value_of(operand)
        if value.layout.stride(-1) != 1 or 0 in value.layout.stride():
            value = builder.dense(value)
        view = value.viewed(lambda layout: layout[(None,) * (4 - rank)]).as_view()
        return view._replace(strides=(*view.strides[:2], max(view.strides[2], 1), 1))

    step = layers.Attention(heads(q), heads(k), heads(v), float(scale))
    result = builder.add(step, (*step.q.shape[:3], v.shape[-1]), (0, 2, 1, 3))
    return result.viewed(lambda layout: layout[(0,) * (4 - rank)])


def _attend_over_pixels(builder: Builder, query: Value, key: Value, value: Value) -> Value:
    def tokens(features: Value) -> Value:
        if features.layout.stride(2) != features.shape[3] * features.layout.stride(3):
            features = builder.dense(features, CHANNELS_LAST)
        return features.viewed(lambda layout: layout.flatten(2).transpose(1, 2)[:, None])

    result = _attention(builder, tokens(query), tokens(key), tokens(value))
    return result.viewed(lambda t: torch.unflatten(t[:, 0], 1, query.shape[2:]).movedim(-1, 1))


def _scaled_dot_product_attention(
    builder: Builder,
    query: Value,
    key: Value,
    value: Value,
    attn_mask: object = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
) -> Value:
    if attn_mask is not None or dropout_p or is_causal:
        raise NoKernelError
    return _attention(
        builder, query, key, value, query.shape[-1] ** -0.5 if scale is None else scale
    )


def _wgi_fusion(
    builder: Builder, rgb: Value, depth: Value, residual: Value | None, *weights: Tensor
) -> Value:
    arrays: Any = tuple(map(floats, weights))
    if len(arrays) != 6:
        raise NoKernelError
    maps = builder.map_of(rgb), builder.map_of(depth)
    step = layers.WgiFusion(*maps, None if residual is None else builder.map_of(residual), arrays)
    return _add_map(builder, step, maps[0].batch, len(weights[-1]), maps[0].size)


LAYERS: dict[str, Function] = {
    "conv2d": _conv2d,
    "conv_transpose2d": _conv_transpose2d,
    "linear": _linear,
    "batch_norm_act": _batch_norm,
    "layer_norm": _layer_norm,
    "max_pool2d": _max_pool2d,
    "avg_pool2d": _avg_pool2d,
    "adaptive_avg_pool2d": _adaptive_avg_pool2d,
    "interpolate": _interpolate,
    "sum_resized_taps": _sum_resized_taps,
    "pad": _pad,
    "lstm_gates": _lstm_gates,
    "nonlocal_attention": _attention,
    "attend_over_pixels": _attend_over_pixels,
    "scaled_dot_product_attention": _scaled_dot_product_attention,
    "wgi_fusion": _wgi_fusion,
}
