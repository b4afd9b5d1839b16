"""Questions that the passes ask of a graph's nodes."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch.nn import functional as F

from fastsod.graph.capture import in_place
from fastsod.ops.layers.batch_norm import batch_norm_act
from fastsod.ops.layers.conv import conv2d
from fastsod.ops.layers.max_pool import max_pool2d
from fastsod.ops.layers.resize import interpolate

Function = Callable[..., Any]
# By the name of a function or method. Each gives a new tensor, which is no view of another.
_ALLOCATING = {
    *("conv2d", "linear", "batch_norm", "cat", "max_pool2d", "add", "sub", "mul", "truediv"),
    *("relu", "relu6", "hardtanh", "leaky_relu", "prelu", "hardswish", "silu", "gelu", "sigmoid"),
    *("new_empty", "new_zeros", "empty_like", "zeros_like", "clone", "layer_norm", "group_norm"),
}


def name_of(node: fx.Node) -> str:
    """Of the function or method that it calls, without the underscore of an in-place form."""
    if node.op not in ("call_function", "call_method"):
        return node.op
    if node.target is in_place:
        return str(node.args[0]).removeprefix("i")
    return str(getattr(node.target, "__name__", node.target)).removesuffix("_")


def operands(node: fx.Node) -> tuple[Any, ...]:
    """Its positional arguments; for an update such as +=, those of the operation."""
    return node.args[1:] if node.target is in_place else node.args


def calls(node: object, *functions: Function) -> bool:
    return isinstance(node, fx.Node) and any(node.target is function for function in functions)


def is_normalised(node: fx.Node) -> bool:
    """Whether it takes one of a BatchNorm's two results: the map, or its recipe."""
    return calls(node, operator.getitem) and calls(node.args[0], batch_norm_act)


def written_by(node: fx.Node) -> list[fx.Node]:
    """The values that it changes in place."""
    name = str(getattr(node.target, "__name__", node.target))
    is_call = node.op in ("call_function", "call_method")
    is_in_place = (
        name.endswith("_")
        and not name.endswith("__")
        and node.target not in (operator.and_, operator.or_)
    )
    written = [node.kwargs.get("out")]
    if is_call and (is_in_place or node.target is in_place or node.kwargs.get("inplace") is True):
        written += (operands(node) or tuple(node.kwargs.values()))[:1]
    listed = [item if isinstance(item, list | tuple) else [item] for item in written]
    return [item for items in listed for item in items if isinstance(item, fx.Node)]


def is_private(node: fx.Node) -> bool:
    """Whether it is a new tensor that one node alone reads, so that nothing else sees it change."""
    if len(node.users) != 1:
        return False
    if written := written_by(node):
        return all(map(is_private, written))
    return is_normalised(node) or name_of(node) in _ALLOCATING


def has_visible_writes(graph: fx.Graph) -> bool:
    """Whether it changes in place a tensor that is also read elsewhere. Then order matters."""
    return any(
        not is_private(target) and target.meta.get("state") != "num_batches_tracked"
        for node in graph.nodes
        for target in written_by(node)
    )


def found_in[Item](arguments: Any, kind: type[Item]) -> list[Item]:
    """Those of one type, in order, however they are nested in tuples, lists and dicts."""
    leaves: list[Any] = []
    fx.node.map_aggregate(arguments, leaves.append)
    return [leaf for leaf in leaves if isinstance(leaf, kind)]


def only_user(node: fx.Node) -> fx.Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def call_before(place: fx.Node, function: Function, *arguments: Any, **options: Any) -> fx.Node:
    """A new node just before `place`, in the same module."""
    with place.graph.inserting_before(place):
        node = place.graph.call_function(function, arguments, options)
    node.meta["module"] = place.meta.get("module", "")
    return node


def replace(old: fx.Node, new: fx.Node) -> None:
    """Give `old`'s users `new`, and erase it."""
    old.replace_all_uses_with(new)
    old.graph.erase_node(old)


def erase_unused(*nodes: fx.Node) -> None:
    for node in dict.fromkeys(nodes):
        if not node.users:
            node.graph.erase_node(node)


def argument(node: fx.Node, name: str) -> Any:
    """Of one of our layers, whose arguments are all by name."""
    return node.kwargs.get(name)


def weight_shape(layer: fx.Node) -> tuple[int, ...]:
    """Empty if the weight is worked out in the graph, or there is none."""
    weight = argument(layer, "weight")
    return tuple(weight.meta.get("shape", ())) if weight else ()


def is_plain_pointwise(node: object) -> bool:
    """Whether it is a 1×1 convolution of known widths, with nothing fused into it yet."""
    if not (isinstance(node, fx.Node) and calls(node, conv2d) and (shape := weight_shape(node))):
        return False
    settings = (argument(node, "stride"), argument(node, "padding"), argument(node, "groups"))
    is_plain = settings[0] in (1, (1, 1)) and settings[1] in (0, (0, 0)) and settings[2] == 1
    return is_plain and shape[2:] == (1, 1) and not node.kwargs.keys() & {"residual", "activation"}


def channels_of(node: fx.Node) -> int | None:
    """How many a map has, where its recorded shape or the layer that made it tells."""
    if len(shape := node.meta.get("shape", ())) == 4:
        return int(shape[1])
    if calls(node, conv2d, batch_norm_act):
        return next(iter(weight_shape(node)), None)
    if calls(node, max_pool2d, interpolate):
        return channels_of(argument(node, "features"))
    if is_normalised(node) or calls(node, F.relu, F.gelu, F.silu, torch.relu):
        return channels_of(node.all_input_nodes[0])
    return None
