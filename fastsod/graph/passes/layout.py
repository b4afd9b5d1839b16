"""Keeping the channels-last maps of our kernels from code that expects NCHW, such as `view`."""

from torch import Tensor, fx

from fastsod.graph.nodes import call_before, calls, is_normalised, name_of, written_by
from fastsod.ops.layers.batch_norm import batch_norm_act
from fastsod.ops.layers.conv import conv2d
from fastsod.ops.layers.max_pool import max_pool2d
from fastsod.ops.layers.resize import interpolate

# Their values do not depend on their inputs' layout, and they pass it on.
_ANY_LAYOUT = {
    *("conv2d", "batch_norm_act", "max_pool2d", "interpolate", "cat", "concat", "avg_pool2d"),
    *("add", "sub", "mul", "truediv", "div", "neg", "sigmoid", "tanh", "gelu", "hardsigmoid"),
    *("relu", "relu6", "hardtanh", "leaky_relu", "prelu", "hardswish", "silu", "global_mean"),
}


def contiguous(value: object) -> object:
    return value.contiguous() if isinstance(value, Tensor) else value


def _takes_any_layout(node: fx.Node) -> bool:
    reads_shape = name_of(node) in ("size", "dim") or (
        calls(node, getattr) and node.args[1] == "shape"
    )
    return bool(reads_shape) or name_of(node) in _ANY_LAYOUT


def restore_contiguity(graph: fx.Graph, may_copy: bool) -> None:
    """Unless `may_copy`, a map is converted where it is made, so that all its users share one."""
    channels_last: set[fx.Node] = set()
    for node in list(graph.nodes):
        inherits = name_of(node) in _ANY_LAYOUT and not channels_last.isdisjoint(
            node.all_input_nodes
        )
        is_ours = calls(node, conv2d, max_pool2d, interpolate) or (
            is_normalised(node) and node.args[1] == 0
        )
        if calls(node, batch_norm_act) or not (is_ours or inherits):
            continue
        channels_last.add(node)
        others = [user for user in node.users if not _takes_any_layout(user)]
        if not may_copy:
            others = list(node.users)
            channels_last.discard(node)
        if others and not (written_by(node) and not may_copy):
            converted = call_before(node.next, contiguous, node)
            for user in others:
                user.replace_input_with(node, converted)
