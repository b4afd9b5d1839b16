"""Which encoder a backbone's name stands for."""

from fastsod.models import mobilenet
from fastsod.models.encoders import Encoder, TimmEncoder
from fastsod.models.network import ModelConfig
from fastsod.models.vgg import VGG19, DilatedVGG16


def create_encoder(config: ModelConfig, pretrained: bool) -> Encoder:
    """The presets' backbones run on fastsod's layers, and any other on timm's."""
    name, family = config.backbone, config.backbone.partition(".")[0]
    if family == "vgg16" and config.architecture == "dmsf":
        return DilatedVGG16(name, pretrained)
    if family == "vgg19_bn":
        return VGG19(name, pretrained)
    if name in mobilenet.NAMES:
        return mobilenet.MobileNetV3(name, pretrained)
    return TimmEncoder(name, pretrained, config.encoder_size)
