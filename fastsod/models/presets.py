"""The models by name."""

from dataclasses import replace

import fastsod.models.families  # noqa: F401  (They register themselves.)
from fastsod.models.adapters import add_adapters
from fastsod.models.encoders.loading import Backbone, Pretrained, find_backbone
from fastsod.models.network import ModelConfig, Network
from fastsod.models.registry import FAMILIES, PRESETS
from fastsod.support.errors import InputError


def preset_config(
    name: str, backbone: str | Backbone | None = None, image_size: int | None = None
) -> ModelConfig:
    """The named preset, with its backbone or input size replaced."""
    if name not in PRESETS:
        raise InputError(
            f"unknown model {name!r}; choose from {', '.join(sorted(PRESETS))}, or give your own "
            "as FILE.py:NAME"
        )
    config = PRESETS[name]
    if backbone:
        found = find_backbone(backbone) if isinstance(backbone, str) else backbone
        config = replace(config, backbone=found.name, backbone_options=found.options)
    return config.at_size(config.image_size if image_size is None else image_size)


def build_model(config: ModelConfig, pretrained_backbone: Pretrained) -> Network:
    add_adapters(model := FAMILIES[config.architecture].build(config, pretrained_backbone))
    return model
