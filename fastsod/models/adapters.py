"""Putting low-rank adapters into a network's encoders."""

from torch import nn

from fastsod.models.network import Network
from fastsod.nn.low_rank import LowRankLinear
from fastsod.support.errors import InputError


def add_adapters(model: Network) -> None:
    """Those that its config asks for: in each linear layer of the encoders' later stages."""
    rank, first = model.config.adapter_rank, model.config.unadapted_stages or 0
    if rank is None:
        return
    layers = [
        layer
        for encoder in model.encoders()
        for stage in encoder.stages()[first:]
        for layer in stage
        if type(layer) in (nn.Linear, LowRankLinear)
    ]
    if not layers:
        raise InputError(
            "adapters go into the linear layers of a transformer's unfrozen stages, and this "
            "network's encoder has none; leave out --adapter-rank, or freeze fewer stages"
        )
    for layer in layers:
        if type(layer) is nn.Linear:
            LowRankLinear.adapt(layer, rank)


def adapter_parameters(model: Network) -> list[nn.Parameter]:
    adapted = (layer for layer in model.modules() if isinstance(layer, LowRankLinear))
    return [parameter for layer in adapted for parameter in (layer.down, layer.up)]
