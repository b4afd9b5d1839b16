"""Which encoder a backbone's name stands for."""

from fastsod.models import mobilenet
from fastsod.models.encoders import Encoder, TimmEncoder
from fastsod.models.network import ModelConfig


def create_encoder(config: ModelConfig, pretrained: bool) -> Encoder:
    """timm's, except for the bundled model's, whose weights must open without importing timm."""
    if config.backbone in mobilenet.NAMES:
        return mobilenet.MobileNetV3(config.backbone, pretrained)
    return TimmEncoder(config.backbone, pretrained, config.encoder_size)
