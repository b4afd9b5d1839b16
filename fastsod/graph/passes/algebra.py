"""Rearrangements that give the same result, but for rounding, from less work."""

import operator
from collections.abc import Sequence

import torch
from torch import Tensor, fx
from torch.nn import functional as F

from fastsod.graph.nodes import (
    argument,
    call_before,
    calls,
    channels_of,
    erase_unused,
    is_plain_pointwise,
    name_of,
    only_user,
    replace,
    weight_shape,
)
from fastsod.nn.attention import attend_over_pixels
from fastsod.ops.layers.conv import conv2d
from fastsod.ops.layers.max_pool import max_pool2d
from fastsod.ops.layers.resize import MODES, interpolate


def _shaped(node: fx.Node, *shape: int) -> fx.Node:
    node.meta["shape"] = torch.Size([*shape, 1, 1])
    return node


def _conv_like(conv: fx.Node, place: fx.Node, **changes: object) -> fx.Node:
    return call_before(place, conv2d, **{**conv.kwargs, **changes})


def read_concatenation_in_parts(graph: fx.Graph, even_if_shared: bool) -> None:
    """conv(cat(parts)) reads the parts where they lie.

    In training, one that several layers read is made once, since each would otherwise make it.
    """
    for conv in graph.find_nodes(op="call_function", target=conv2d):
        joined = argument(conv, "features")
        if not (
            calls(joined, torch.cat, torch.concat) and joined.args and argument(conv, "groups") == 1
        ):
            continue
        parts, axes = joined.args[0], [*joined.args[1:], *joined.kwargs.values()]
        is_listed = isinstance(parts, Sequence) and all(isinstance(p, fx.Node) for p in parts)
        if axes == [1] and is_listed and (even_if_shared or only_user(joined)):
            conv.update_kwarg("features", list(parts))
            erase_unused(joined)


def _is_resizing(node: fx.Node) -> bool:
    return calls(node, interpolate) and argument(node, "mode") in MODES and len(node.users) == 1


def convolve_before_upsampling(graph: fx.Graph) -> None:
    """A 1×1 convolution of [fine, upsample(coarse)] convolves the coarse part while it is small."""
    for conv in graph.find_nodes(op="call_function", target=conv2d):
        parts = argument(conv, "features")
        if not (is_plain_pointwise(conv) and isinstance(parts, Sequence) and len(parts) == 2):
            continue
        widths, (outputs, inputs, _, _) = (
            [channels_of(part) or 0 for part in parts],
            weight_shape(conv),
        )
        if not (any(widths) and any(map(_is_resizing, parts))) or parts[0] is parts[1]:
            continue
        first = widths[0] or inputs - widths[1]
        widths, coarse = [first, inputs - first], int(_is_resizing(parts[1]))
        halves = call_before(conv, torch.split, argument(conv, "weight"), widths, 1)
        weights = [
            _shaped(call_before(conv, operator.getitem, halves, n), outputs, widths[n])
            for n in (0, 1)
        ]
        resizing = parts[coarse]
        small = _conv_like(
            conv, conv, features=argument(resizing, "features"), weight=weights[coarse]
        )
        large = call_before(conv, interpolate, **{**resizing.kwargs, "features": small})
        changes = {"features": parts[1 - coarse], "weight": weights[1 - coarse], "bias": None}
        conv.kwargs = {**conv.kwargs, **changes, "residual": large}
        erase_unused(resizing)


def pool_before_relu(graph: fx.Graph) -> None:
    """ReLU commutes with the maximum, and the pooled map is the smaller."""
    for pool in graph.find_nodes(op="call_function", target=max_pool2d):
        relu = argument(pool, "features")
        if name_of(relu) == "relu" and relu.args and only_user(relu):
            pooled = call_before(pool, max_pool2d, **{**pool.kwargs, "features": relu.args[0]})
            replace(pool, call_before(pool, torch.relu_, pooled))
            erase_unused(relu)


def _compose(outer: Tensor, outer_bias: Tensor, inner: Tensor, inner_bias: Tensor) -> list[Tensor]:
    """The weight and bias of one 1×1 convolution after another."""
    weight = (outer.flatten(1) @ inner.flatten(1))[..., None, None]
    return [
        weight.to(inner.dtype),
        F.linear(inner_bias, outer.flatten(1), outer_bias).to(inner.dtype),
    ]


def _is_projection(node: object) -> bool:
    return isinstance(node, fx.Node) and is_plain_pointwise(node) and bool(argument(node, "bias"))


def project_values_before_attention(graph: fx.Graph) -> None:
    """Attention averages its values, so a narrowing 1×1 convolution after it can come before."""
    for attention in graph.find_nodes(op="call_function", target=attend_over_pixels):
        values, output = attention.args[2], only_user(attention)
        if not (output and _is_projection(output) and _is_projection(values) and only_user(values)):
            continue
        vectors = [argument(conv, name) for conv in (output, values) for name in ("weight", "bias")]
        (outputs, width, _, _), (_, inputs, _, _) = (weight_shape(c) for c in (output, values))
        if outputs < width and all(vector < values for vector in vectors):
            composed = call_before(values, _compose, *vectors)
            weight, bias = (call_before(values, operator.getitem, composed, n) for n in (0, 1))
            values.kwargs = {
                **values.kwargs,
                "weight": _shaped(weight, outputs, inputs),
                "bias": bias,
            }
            replace(output, attention)


def merge_attention_projections(graph: fx.Graph) -> None:
    """Queries, keys and values of one map come from one convolution, which reads it once."""
    for attention in graph.find_nodes(op="call_function", target=attend_over_pixels):
        convs = list(attention.args)
        if not all(_is_projection(conv) and only_user(conv) for conv in convs):
            continue
        if len({argument(conv, "features") for conv in convs}) > 1:
            continue
        shapes = [weight_shape(conv) for conv in convs]
        weight, bias = (
            call_before(attention, torch.cat, [argument(conv, name) for conv in convs])
            for name in ("weight", "bias")
        )
        widths = [shape[0] for shape in shapes]
        merged = _conv_like(
            convs[0], attention, weight=_shaped(weight, sum(widths), shapes[0][1]), bias=bias
        )
        pieces = call_before(attention, _split_channels, merged, widths)
        attention.args = tuple(
            call_before(attention, operator.getitem, pieces, n) for n in range(3)
        )
        erase_unused(*convs)


def _split_channels(features: Tensor, widths: list[int]) -> list[Tensor]:
    """With the channels last, so that the gradient is joined in that layout too."""
    return [piece.movedim(-1, 1) for piece in features.movedim(1, -1).split_with_sizes(widths, -1)]
