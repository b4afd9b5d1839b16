"""The models by name."""

from dataclasses import replace

from fastsod.errors import InputError
from fastsod.models.dmra import DMRA
from fastsod.models.dmsf import DMSFNet
from fastsod.models.network import ModelConfig, Network

SMALLEST_IMAGE_SIZE = 64  # leaves BatchNorm a 2×2 map at stride 32
LARGEST_IMAGE_SIZE = 2048

ARCHITECTURES: dict[str, type[DMSFNet | DMRA]] = {"dmsf": DMSFNet, "wgi": DMRA, "dmra": DMRA}

PRESETS = {
    "dmsf-lite": ModelConfig(
        "dmsf",
        "mobilenetv3_large_100.ra_in1k",
        image_size=224,
        context_width=96,
        decoder_widths=(16, 24, 32, 64, 96),
    ),
    "dmsf": ModelConfig("dmsf", "vgg16.tv_in1k", image_size=224),
    "wgi": ModelConfig("wgi", "vgg19_bn.tv_in1k", image_size=256),
    "dmra": ModelConfig("dmra", "vgg19_bn.tv_in1k", image_size=256),
}


def preset_config(
    name: str, backbone: str | None = None, image_size: int | None = None
) -> ModelConfig:
    """The named preset, with its backbone or input size replaced."""
    if name not in PRESETS:
        raise InputError(f"unknown model {name!r}; choose from {', '.join(PRESETS)}")
    preset = PRESETS[name]
    image_size = preset.image_size if image_size is None else image_size
    if not SMALLEST_IMAGE_SIZE <= image_size <= LARGEST_IMAGE_SIZE:
        raise InputError(
            f"the image size must be {SMALLEST_IMAGE_SIZE} to {LARGEST_IMAGE_SIZE}, "
            f"not {image_size}"
        )
    return replace(preset, backbone=backbone or preset.backbone, image_size=image_size)


def build_model(config: ModelConfig, pretrained_backbone: bool) -> Network:
    return ARCHITECTURES[config.architecture](config, pretrained_backbone)


def create_model(
    name: str,
    backbone: str | None = None,
    pretrained_backbone: bool = True,
    *,
    image_size: int | None = None,
) -> Network:
    """Build an untrained network.

    Args:
        name: "dmsf-lite", "dmsf", "wgi" or "dmra".
        backbone: a timm model with five feature levels, in place of the preset's.
        pretrained_backbone: whether the encoders start from ImageNet weights, which are downloaded.
        image_size: the side that training and prediction resize pictures to.
    """
    return build_model(preset_config(name, backbone, image_size), pretrained_backbone)
