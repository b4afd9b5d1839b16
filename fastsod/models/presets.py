"""The models by name."""

from dataclasses import replace

import fastsod.models.families  # noqa: F401  (They register themselves.)
from fastsod.models.encoders import size_taken
from fastsod.models.network import ModelConfig, Network
from fastsod.models.registry import FAMILIES, PRESETS
from fastsod.support.errors import InputError

SMALLEST_IMAGE_SIZE = 64  # leaves BatchNorm a 2×2 map at stride 32
LARGEST_IMAGE_SIZE = 2048


def preset_config(
    name: str, backbone: str | None = None, image_size: int | None = None
) -> ModelConfig:
    """The named preset, with its backbone or input size replaced."""
    if name not in PRESETS:
        raise InputError(f"unknown model {name!r}; choose from {', '.join(sorted(PRESETS))}")
    preset = PRESETS[name]
    side = preset.image_size if image_size is None else image_size
    return at_size(replace(preset, backbone=backbone or preset.backbone), side)


def check_image_size(image_size: int) -> None:
    if not (
        isinstance(image_size, int) and SMALLEST_IMAGE_SIZE <= image_size <= LARGEST_IMAGE_SIZE
    ):
        raise InputError(
            f"the image size must be {SMALLEST_IMAGE_SIZE} to {LARGEST_IMAGE_SIZE}, "
            f"not {image_size}"
        )


def at_size(config: ModelConfig, image_size: int) -> ModelConfig:
    """The same network for another input size."""
    check_image_size(image_size)
    # The presets' own backbones take any size, which saves trying.
    families = {preset.backbone.partition(".")[0] for preset in PRESETS.values()}
    is_known = config.backbone.partition(".")[0] in families
    taken = image_size if is_known else size_taken(config.backbone, image_size)
    encoder_size = None if taken == image_size else taken
    return replace(config, image_size=image_size, encoder_size=encoder_size)


def build_model(config: ModelConfig, pretrained_backbone: bool) -> Network:
    model = FAMILIES[config.architecture].build(config, pretrained_backbone)
    if pretrained_backbone:
        model.provenance = model.provenance.extended(parents=[f"timm:{config.backbone}"])
    return model


def create_model(
    name: str,
    backbone: str | None = None,
    pretrained_backbone: bool = True,
    *,
    image_size: int | None = None,
) -> Network:
    """Build an untrained network.

    Args:
        name: "dmsf-lite", "dmsf", "wgi", "dmra", or an ablation from docs/models.md.
        backbone: a timm model with five feature levels, in place of the preset's.
        pretrained_backbone: whether the encoders start from ImageNet weights, which are downloaded.
        image_size: the side that training and prediction resize pictures to.
    """
    return build_model(preset_config(name, backbone, image_size), pretrained_backbone)
