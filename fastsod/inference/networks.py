"""A predictor's side of a torch module: its own copy, its facts and its blueprint."""

from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.utils import prune

from fastsod.graph.lowering import lower
from fastsod.inference.engine import Facts
from fastsod.models import Network, load_model
from fastsod.models.own import OwnNetwork, Source, copy_of
from fastsod.runtime.step import Blueprint
from fastsod.support.errors import InputError


def _own_copy(model: nn.Module) -> nn.Module:
    own = copy_of(model)
    for name in dict(own.named_buffers()):  # Pruning's hooks would keep layers from fusing.
        path, _, mask = name.rpartition(".")
        if mask.endswith("_mask") and prune.is_pruned(layer := own.get_submodule(path)):
            prune.remove(layer, mask.removesuffix("_mask"))  # type: ignore[no-untyped-call]
    return own


def open_network(weights: object, source: Source | None, image_size: int | None) -> Network:
    """In fp32 and evaluation mode, at that input size if one is given, and shared with nobody."""
    with torch.inference_mode(False):
        if isinstance(weights, Path):
            module: nn.Module = load_model(weights, source)
        elif not isinstance(weights, nn.Module):
            raise InputError(
                f"weights must be a path or a torch.nn.Module, not {type(weights).__name__}"
            )
        elif source is not None:
            raise InputError("model= goes with a weight file; a module needs none")
        else:
            module = _own_copy(weights).float()
        network = module if isinstance(module, Network) else OwnNetwork(module, image_size)
        if image_size is not None:
            network.set_image_size(image_size)
    return network.eval()


def facts_of(model: Network) -> Facts:
    config, untrained = model.config, sorted(model.untrained_outputs)
    inputs = (config.image_size, model.resampling, model.reads_depth)
    return Facts(config.title, *inputs, config.estimates_depth, untrained, model.provenance)


def final_maps(model: nn.Module, *inputs: Tensor) -> dict[str, Tensor]:
    """(B, 1, h, w) probabilities, and any depth."""
    saliency, depth = model(*inputs)
    maps = {"saliency": saliency[0].float().sigmoid()}
    return maps | {"depth": depth[0].float()} if depth else maps


def blueprint_of(model: Network) -> Blueprint:
    """For one image. Raises `UntraceableError`."""
    trial = _own_copy(model)  # whose state the call may change
    return lower(trial, partial(final_maps, trial), model.input_shapes(1))
