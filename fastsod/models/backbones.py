"""Which encoder a backbone's name stands for."""

from fastsod.models.encoders import mobilenet
from fastsod.models.encoders.base import Encoder
from fastsod.models.encoders.loading import Pretrained
from fastsod.models.encoders.pyramid import PyramidEncoder
from fastsod.models.encoders.vit import ViTEncoder, is_plain
from fastsod.models.network import ModelConfig


def create_encoder(config: ModelConfig, pretrained: Pretrained) -> Encoder:
    """timm's, except for the bundled model's, whose weights must open without importing timm."""
    backbone = config.timm_backbone
    if backbone.name in mobilenet.NAMES and not backbone.options:
        return mobilenet.MobileNetV3(backbone, pretrained)
    if is_plain(backbone):
        return ViTEncoder(backbone, pretrained, config.image_size)
    return PyramidEncoder(backbone, pretrained, config.encoder_size)
