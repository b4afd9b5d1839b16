"""A predictor's side of a torch module: its own copy, its facts and its blueprint."""

import copy
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.utils import prune

from fastsod.graph.lowering import lower
from fastsod.inference.engine import Facts
from fastsod.models import Network
from fastsod.models.adapter import AdaptedNetwork
from fastsod.models.presets import at_size, check_image_size
from fastsod.runtime.step import Blueprint
from fastsod.support.errors import InputError

DEFAULT_IMAGE_SIZE = 256  # for a module that does not state one


def _own_copy(model: nn.Module) -> nn.Module:
    # Pruning and weight normalisation leave results on their layers, which cannot be deep-copied.
    derived = {
        id(value): value.detach().clone()
        for layer in model.modules()
        for value in vars(layer).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    own = copy.deepcopy(model, derived)
    for name in dict(own.named_buffers()):  # Pruning's hooks would keep layers from fusing.
        path, _, mask = name.rpartition(".")
        if mask.endswith("_mask") and prune.is_pruned(layer := own.get_submodule(path)):
            prune.remove(layer, mask.removesuffix("_mask"))  # type: ignore[no-untyped-call]
    return own


def own_network(module: object) -> nn.Module:
    """A copy in fp32 that nothing else changes."""
    if not isinstance(module, nn.Module):
        raise InputError(
            f"weights must be a path or a torch.nn.Module, not {type(module).__name__}"
        )
    with torch.inference_mode(False):
        return _own_copy(module).float()


def as_network(module: nn.Module, image_size: int | None) -> Network:
    """In evaluation mode, and at that input size if one is given."""
    if not isinstance(module, Network):
        check_image_size(side := DEFAULT_IMAGE_SIZE if image_size is None else image_size)
        return AdaptedNetwork(module, side).eval()
    if image_size is not None:
        resized = at_size(module.config, image_size)
        if resized.encoder_size != module.config.encoder_size:
            raise InputError(f"these weights' backbone does not take a size of {image_size}")
        module.config = resized
    return module.eval()


def facts_of(model: Network) -> Facts:
    config, untrained = model.config, sorted(model.untrained_outputs)
    inputs = (config.image_size, model.resampling, model.reads_depth)
    return Facts(config.architecture, *inputs, config.estimates_depth, untrained, model.provenance)


def final_maps(model: nn.Module, *inputs: Tensor) -> dict[str, Tensor]:
    """(B, 1, h, w) probabilities, and any depth."""
    saliency, depth = model(*inputs)
    maps = {"saliency": saliency[0].float().sigmoid()}
    return maps | {"depth": depth[0].float()} if depth else maps


def blueprint_of(model: Network) -> Blueprint:
    """For one image. Raises `UntraceableError`."""
    side, trial = model.config.image_size, _own_copy(model)  # whose state the call may change
    shapes = [(1, channels, side, side) for channels in (3, 1)[: 1 + model.reads_depth]]
    return lower(trial, partial(final_maps, trial), shapes)
