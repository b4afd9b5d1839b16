"""Dense convolutions, by Winograd's method where that pays, with a residual and an activation."""

import math
from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional as F

from fastsod.native.conv_schemes import SIDES
from fastsod.ops.checks import autocast
from fastsod.ops.dispatch import REFERENCE, choose_backend
from fastsod.ops.layers import conv_cpu, conv_gpu, depthwise
from fastsod.ops.layers.activation import IDENTITY, Slope, activate, has_one_slope
from fastsod.ops.layers.batch_norm import Recipe
from fastsod.ops.layers.maps import Pair, dense_map, is_like, not_a_map, same_on_both_axes
from fastsod.ops.tensors import needs_grad

FEWEST_STRIDED_INPUTS = 8  # With fewer, as in a stem, most of each vector would be empty.
FEWEST_LINEAR_ROWS = 128  # With fewer, packing the weight takes longer than the product.
WeightCache = dict[object, object]  # of a weight that will not change: its packed and cast forms


@lru_cache(4096)
def unknown_shape(
    shape: Sequence[int], stride: Pair, padding: Pair | str, dilation: Pair, groups: int
) -> str | None:
    outputs, inputs, side, width = shape
    step, reach = same_on_both_axes(stride), same_on_both_axes(dilation)
    if side != width or side not in SIDES or step is None or reach is None:
        return "its kernel is not 1×1, 3×3, 5×5 or 7×7, with one stride and dilation"
    margin = (
        {"same": reach * (side // 2), "valid": 0}[padding]
        if isinstance(padding, str)
        else same_on_both_axes(padding)
    )
    if margin != reach * (side // 2):
        return "its padding is not half of its kernel"
    if groups > 1:
        is_depthwise = (groups, inputs, reach) == (outputs, 1, 1) and side > 1 and step <= 2
        return None if is_depthwise else "it is grouped, and not depthwise at stride 1 or 2"
    return None if outputs * inputs else "its weight is empty"


def _unsupported(
    parts: Sequence[Tensor], weight: Tensor, bias: Tensor | None, *settings: Pair | str
) -> str | None:
    first, groups = parts[0], settings[-1]
    if problem := not_a_map(first):
        return problem
    is_cast = torch.is_autocast_enabled("cuda" if first.is_cuda else "cpu") or (
        weight.dtype == first.dtype and (bias is None or bias.dtype == first.dtype)
    )
    fits = (
        is_cast
        and weight.ndim == 4
        and weight.device == first.device
        and (bias is None or bias.shape == weight.shape[:1])
        and all(
            is_like(p, (first.shape[0], *p.shape[1:2], *first.shape[2:]), first) for p in parts[1:]
        )
        and sum(part.shape[1] for part in parts) == weight.shape[1] * groups
    )
    if not fits:
        return "its arguments do not fit one another"
    check = unknown_shape.__wrapped__ if torch.compiler.is_compiling() else unknown_shape
    hashable = [tuple(item) if isinstance(item, list) else item for item in settings]
    is_stem = groups == 1 and weight.shape[2] > 1 and weight.shape[1] < FEWEST_STRIDED_INPUTS
    if is_stem and hashable[0] not in (1, (1, 1)):
        return "PyTorch is as fast for a strided stem"
    return check(weight.shape, *hashable)


def conv2d(
    features: Tensor | Sequence[Tensor],
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Pair = 1,
    padding: Pair | str = 0,
    dilation: Pair = 1,
    groups: int = 1,
    *,
    residual: Tensor | None = None,
    activation: str = IDENTITY,
    slope: Slope = None,
    recipes: Sequence[Recipe | None] = (),
    cache: WeightCache | None = None,
) -> Tensor:
    """activation(F.conv2d(features) + residual): (B, C, H, W) -> (B, C_out, H', W').

    Args:
        features: a map, or several that count as concatenated along their channels.
        recipes: for each of those, how the backward pass can make it again.
        cache: promises that `weight` and `bias` will not change, so that they are packed only once.
    """
    parts = autocast(features) if isinstance(features, Tensor) else autocast(*features)
    settings = (stride, padding, dilation, groups)
    op = "depthwise" if groups > 1 else "conv"
    unsupported = _unsupported(parts, weight, bias, *settings)
    backend = choose_backend(op, parts[0], unsupported)
    step, reach = (item if isinstance(item, int) else item[0] for item in (stride, dilation))
    if backend == REFERENCE:
        if cache is not None:  # Autocast would cast them at every call.
            if parts[0].dtype not in cache:
                cache[parts[0].dtype] = autocast(weight, bias)
            weight, bias = cache[parts[0].dtype]  # type: ignore[misc]
        joined = _joined(parts)
        is_plain = joined.is_cuda and unsupported is None and step == groups == 1
        # One image gets a good kernel at any dilation.
        if is_plain and reach >= conv_gpu.WIDE_DILATION and len(joined) > 1:
            out = conv_gpu.by_phases(joined, weight, bias, reach)
        elif (
            is_plain
            and cache is not None
            and activation == "relu"
            and residual is None
            and conv_gpu.can_fuse_relu(joined, weight, bias)
        ):
            return conv_gpu.with_relu(joined, weight, bias, reach)
        else:
            out = F.conv2d(joined, weight, bias, stride, padding, dilation, groups)
        return activate(out, activation, slope, residual)

    has_grad = needs_grad(*parts, weight, bias, residual, slope)
    shape = (
        parts[0].shape[0],
        weight.shape[0],
        *(-(-length // step) for length in parts[0].shape[2:]),
    )
    takes_residual = residual is None or (groups == 1 and is_like(residual, shape, parts[0]))
    # A gradient needs the activation's input, unless the result shows its slope, as ReLU's does.
    can_fuse = (
        (activation == "relu" and groups == 1) if has_grad else (activation != "silu" or groups > 1)
    )
    takes_activation = takes_residual and can_fuse and has_one_slope(slope)
    fused = (activation, slope) if takes_activation else (IDENTITY, None)
    added = residual if takes_residual else None
    if groups > 1:
        out = depthwise.convolve(_joined(parts), weight, bias, step, *fused, cache, backend)
    elif not has_grad:
        out = conv_cpu.convolve_packed(
            parts, weight, bias, added, step, reach, *fused, cache, backend
        )
    else:
        layer = (step, reach, backend)
        out = _with_gradient(parts, recipes, weight, bias, added, fused[0] == "relu", layer)
    if takes_activation:
        return out
    return activate(out, activation, slope, None if takes_residual else residual)


def _joined(parts: Sequence[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(list(parts), dim=1)


def _with_gradient(
    parts: Sequence[Tensor],
    recipes: Sequence[Recipe | None],
    weight: Tensor,
    bias: Tensor | None,
    out: Tensor | None,
    is_relu: bool,
    layer: tuple[int, int, str],
) -> Tensor:
    """Two parts are convolved in turn, so that no concatenation is kept. More are joined."""
    if len(parts) > 2:
        parts, recipes = [_joined(parts)], ()
    widths = [part.shape[1] for part in parts]
    weights = weight.split_with_sizes(widths, dim=1) if len(parts) > 1 else [weight]
    for index, (part, own_weight) in enumerate(zip(parts, weights, strict=True)):
        recipe, is_last = recipes[index] if recipes else None, index == len(parts) - 1
        if recipe is None or recipe.features.dtype != part.dtype:  # Autocast has made a copy.
            source: Sequence[object] = (None, None, None, IDENTITY)
        else:
            slope = None if recipe.slope is None else recipe.slope.detach()
            source = (recipe.features.detach(), recipe.statistics, slope, recipe.activation)
        own_bias = bias if is_last else None
        out = conv_cpu.convolve(
            dense_map(part), own_weight, own_bias, out, *source, is_relu and is_last, *layer
        )
    assert out is not None
    return out


def linear(
    features: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    cache: WeightCache | None = None,
) -> Tensor:
    """F.linear, (..., C) -> (..., C_out), as a 1×1 convolution for many rows of fp32."""
    rows = math.prod(features.shape[:-1])
    is_plain = features.ndim > 1 and weight.ndim == 2 and features.shape[-1] == weight.shape[1]
    is_float = features.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if not (is_plain and is_float and features.is_cpu and rows >= FEWEST_LINEAR_ROWS):
        choose_backend("conv", features, "PyTorch is as fast for so few rows, or in bf16")
        return F.linear(features, weight, bias)
    as_map = features.reshape(1, rows, 1, -1).permute(0, 3, 1, 2)
    out = conv2d(as_map, weight[:, :, None, None], bias, cache=cache)
    return out.permute(0, 2, 3, 1).reshape(*features.shape[:-1], -1)
