"""Putting our layers' ops in place of the stock calls that they stand for."""

import inspect
import operator

from torch import Tensor, fx
from torch.nn import functional as F

from fastsod.graph.nodes import Function, call_before, calls, name_of, replace
from fastsod.ops.layers.batch_norm import batch_norm_act
from fastsod.ops.layers.conv import conv2d, linear
from fastsod.ops.layers.heads import scaled_dot_product_attention
from fastsod.ops.layers.lstm import lstm_gates, lstm_gates_reference
from fastsod.ops.layers.max_pool import max_pool2d
from fastsod.ops.layers.resize import interpolate, sum_resized_taps, sum_resized_taps_reference

OURS: dict[object, Function] = {
    F.conv2d: conv2d,
    F.linear: linear,
    F.batch_norm: batch_norm_act,
    F.max_pool2d: max_pool2d,
    F.interpolate: interpolate,
    F.scaled_dot_product_attention: scaled_dot_product_attention,
    lstm_gates_reference: lstm_gates,
    sum_resized_taps_reference: sum_resized_taps,
}
_SIGNATURES = {function: inspect.signature(function) for function in OURS.values()}
_UNUSED_OPTIONS = ("return_indices", "recompute_scale_factor", "antialias")  # while they are off


def global_mean(features: Tensor, keepdim: bool) -> Tensor:
    """Over the last two axes. The stock gradient is NCHW, and slow to add to channels-last."""
    if features.ndim != 4:
        return features.mean((-2, -1), keepdim=keepdim)
    mean = features.movedim(1, -1).mean((1, 2))
    return mean[:, :, None, None] if keepdim else mean


def _use_global_mean(node: fx.Node) -> None:
    if calls(node, F.adaptive_avg_pool2d) and node.args[1:] in ((1,), ((1, 1),)):
        replace(node, call_before(node, global_mean, node.args[0], True))
    elif (
        name_of(node) == "mean" and node.kwargs.keys() <= {"dim", "keepdim"} and len(node.args) <= 2
    ):
        axes = node.args[1] if node.args[1:] else node.kwargs.get("dim")
        # (2, 3) are the last two only in a map, which is what a convolution's result is.
        is_map = isinstance(source := node.args[0], fx.Node) and source.meta.get("is_map")
        if axes in ((-2, -1), [-2, -1]) or (is_map and axes in ((2, 3), [2, 3])):
            replace(node, call_before(node, global_mean, source, node.kwargs.get("keepdim", False)))


def use_our_layers(graph: fx.Graph, may_alias: bool) -> None:
    for node in list(graph.nodes):
        if node.op != "call_function" or (ours := OURS.get(node.target)) is None:
            keeps_rank = name_of(node) in ("relu", "relu6", "hardtanh", "hardswish", "silu", "gelu")
            node.meta["is_map"] = keeps_rank and node.all_input_nodes[0].meta.get("is_map")
            _use_global_mean(node)
            continue
        options = {
            "features" if name == "input" else name: value
            for name, value in node.kwargs.items()
            if name not in _UNUSED_OPTIONS or value
        }
        try:
            bound = _SIGNATURES[ours].bind(*node.args, **options)
        except TypeError:
            continue  # It has an option that ours lacks.
        bound.apply_defaults()
        parameters = _SIGNATURES[ours].parameters
        named = {
            k: v
            for k, v in bound.arguments.items()
            if parameters[k].kind != inspect.Parameter.KEYWORD_ONLY
        }
        new = call_before(
            node, ours, **named, **({"may_alias": may_alias} if ours is interpolate else {})
        )
        is_map = ours is conv2d or bool(new.all_input_nodes[0].meta.get("is_map"))
        if ours is batch_norm_act:  # It also returns its recipe.
            new = call_before(node, operator.getitem, new, 0)
        new.meta["is_map"] = is_map and ours is not linear
        replace(node, new)
