"""Passes for weights that will not change: work on them is done once."""

import operator

from torch import Tensor, fx

from fastsod.graph.nodes import (
    argument,
    call_before,
    calls,
    erase_unused,
    only_user,
    replace,
    weight_shape,
)
from fastsod.ops.layers.batch_norm import batch_norm_act, running_statistics
from fastsod.ops.layers.conv import WeightCache, conv2d, linear

_VECTORS = ("running_mean", "running_var", "weight", "bias")


def _folded_weight(weight: Tensor, statistics: Tensor) -> Tensor:
    return (weight * statistics[1, :, None, None, None]).to(weight.dtype)


def _folded_bias(bias: Tensor | None, statistics: Tensor, weight: Tensor) -> Tensor:
    mean, scale, shift = statistics.unbind()
    return (((0 if bias is None else bias) - mean) * scale + shift).to(weight.dtype)


def fold_batch_norm(graph: fx.Graph) -> None:
    """In evaluation mode it is a scale and a shift, which a convolution before it can take in."""
    for norm in graph.find_nodes(op="call_function", target=batch_norm_act):
        vectors, conv = [argument(norm, name) for name in _VECTORS], argument(norm, "features")
        if argument(norm, "training") or not all(
            item and item.op == "placeholder" for item in vectors
        ):
            continue
        folds = calls(conv, conv2d) and only_user(conv)
        statistics = call_before(
            conv if folds else norm, running_statistics, *vectors, argument(norm, "eps")
        )
        if not folds:
            norm.update_kwarg("statistics", statistics)
            continue
        weight = call_before(conv, _folded_weight, argument(conv, "weight"), statistics)
        weight.meta["shape"] = weight_shape(conv)
        bias = call_before(conv, _folded_bias, argument(conv, "bias"), statistics, weight)
        conv.kwargs = {**conv.kwargs, "weight": weight, "bias": bias}
        for result in [user for user in norm.users if calls(user, operator.getitem)]:
            replace(result, conv)
        erase_unused(norm)


def new_cache(*_: object) -> WeightCache:
    """It takes the weights so that it is constant, and is kept, exactly when they are."""
    return {}


def keep_packed_weights(graph: fx.Graph) -> None:
    for layer in [node for node in graph.nodes if calls(node, conv2d, linear)]:
        cache = call_before(
            layer, new_cache, *(argument(layer, name) for name in ("weight", "bias", "slope"))
        )
        layer.update_kwarg("cache", cache)
