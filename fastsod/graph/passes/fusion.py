"""Giving a convolution or a BatchNorm the work that follows it, to save passes over its result."""

import operator

from torch import fx
from torch.fx.node import Argument

from fastsod.graph.nodes import (
    argument,
    call_before,
    calls,
    is_normalised,
    name_of,
    only_user,
    operands,
    replace,
)
from fastsod.ops.layers.activation import ACTIVATIONS
from fastsod.ops.layers.batch_norm import batch_norm_act
from fastsod.ops.layers.conv import conv2d


def _layer_of(result: object) -> fx.Node | None:
    """The convolution or BatchNorm that gives this result."""
    if not isinstance(result, fx.Node):
        return None
    if is_normalised(result):
        return result.all_input_nodes[0]
    return result if calls(result, conv2d) else None


def fuse_residual(graph: fx.Graph) -> None:
    """layer(x) + r. It goes into the operand that is made last, when the other is there."""
    order = {node: place for place, node in enumerate(graph.nodes)}
    for node in list(graph.nodes):
        terms = operands(node)
        is_sum = name_of(node) == "add" and len(terms) == 2 and not node.kwargs
        if not (is_sum and all(isinstance(term, fx.Node) for term in terms)):
            continue
        residual, result = sorted(terms, key=order.__getitem__)
        layer = _layer_of(result)
        if (
            layer
            and only_user(result)
            and residual is not result
            and "residual" not in layer.kwargs
        ):
            layer.update_kwarg("residual", residual)
            replace(node, result)


def _activation_in(node: fx.Node) -> tuple[str, Argument] | None:
    """Its name and slope."""
    name, options = (
        name_of(node),
        (*node.args[1:], *(v for k, v in node.kwargs.items() if k != "inplace")),
    )
    if name == "hardtanh" and options == (0, 6):
        return "relu6", None
    if name == "leaky_relu":
        return name, options[0] if options else 0.01
    if name == "prelu" and len(options) == 1:
        return name, options[0]
    return (name, None) if name in ACTIVATIONS and not options else None


def fuse_activation(graph: fx.Graph) -> None:
    for node in list(graph.nodes):
        is_torchs = node.op == "call_method" or str(
            getattr(node.target, "__module__", "")
        ).startswith("torch")
        if not (is_torchs and node.args and (found := _activation_in(node))):
            continue
        result, (activation, slope) = node.args[0], found
        is_ready = not isinstance(slope, fx.Node) or slope.op == "placeholder"
        layer = _layer_of(result)
        if layer and is_ready and only_user(result) and "activation" not in layer.kwargs:
            layer.kwargs = {**layer.kwargs, "activation": activation, "slope": slope}
            replace(node, result)


def remake_normalised_inputs(graph: fx.Graph) -> None:
    """A convolution of a BatchNorm's result saves the recipe for its gradient, not the map."""
    for conv in graph.find_nodes(op="call_function", target=conv2d):
        features = argument(conv, "features")
        layers = map(_layer_of, [features] if isinstance(features, fx.Node) else features)
        recipes = [
            call_before(conv, operator.getitem, layer, 1) if calls(layer, batch_norm_act) else None
            for layer in (layers if argument(conv, "groups") == 1 else ())
        ]
        if any(recipes):
            conv.update_kwarg("recipes", recipes)
