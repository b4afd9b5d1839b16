"""Encoders: five feature maps from an image, finest first."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fastsod.errors import InputError
from fastsod.nn.layers import conv, resize

LEVELS = 5
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_DEVIATION = (0.229, 0.224, 0.225)


class Encoder(nn.Module):
    """Reports its maps' widths and strides, and the colour statistics that it expects."""

    widths: Sequence[int]
    strides: Sequence[int]
    mean: Sequence[float] = IMAGENET_MEAN
    deviation: Sequence[float] = IMAGENET_DEVIATION
    fine_tuning_share = 0.03  # of the learning rate, when it starts from ImageNet weights

    @property
    def top_width(self) -> int:
        return self.widths[-1]

    def top(self, deepest: Tensor) -> Tensor:
        """The map that DMSF-Net's context module reads."""
        return deepest

    def generic_parameters(self) -> list[nn.Parameter]:
        """Early, costly layers whose ImageNet weights need no fine-tuning."""
        return []


def _create_with_timm(name: str, pretrained: bool, **options: Any) -> Any:
    import timm  # It takes seconds, and a stored VGG-16 network does without it.

    if not timm.is_model(name):
        raise InputError(f"timm has no backbone {name!r}; see timm.list_models()")
    # It would warn that the classifier's weights go unused.
    logging.getLogger("timm.models._builder").setLevel(logging.ERROR)
    try:
        return timm.create_model(name, pretrained=pretrained, **options)
    except Exception as error:  # timm and the hub share no base class for theirs.
        cure = "choose another --backbone" + (", or pass --no-pretrained" if pretrained else "")
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"cannot load the backbone {name!r} ({cause}); {cure}") from error


class TimmEncoder(Encoder):
    """The first five feature levels of any timm backbone."""

    def __init__(self, name: str, pretrained: bool, size: int | None = None) -> None:
        super().__init__()
        self.size = size
        self.body = _create_with_timm(
            name, pretrained, features_only=True, out_indices=tuple(range(LEVELS))
        )
        self.widths = self.body.feature_info.channels()
        self.strides = self.body.feature_info.reduction()
        if len(self.strides) != LEVELS or self.strides[0] == self.strides[-1]:
            raise InputError(f"the backbone {name!r} has no pyramid of {LEVELS} feature levels")
        self.mean = self.body.pretrained_cfg["mean"]
        self.deviation = self.body.pretrained_cfg["std"]

    def forward(self, image: Tensor) -> list[Tensor]:
        return list(self.body(resize(image, (self.size,) * 2) if self.size else image))


def size_taken(backbone: str, image_size: int) -> int:
    """The nearest size that a backbone takes: some need a multiple of a window, or one size."""
    encoder = TimmEncoder(backbone, pretrained=False).eval()
    multiples = [-(-image_size // step) * step for step in (1, 32, 64, 128, 256)]
    for size in dict.fromkeys([*multiples, encoder.body.pretrained_cfg["input_size"][-1]]):
        with suppress(RuntimeError, AssertionError), torch.no_grad():
            encoder(torch.zeros(1, 3, size, size))
            return int(size)
    raise InputError(f"the backbone {backbone!r} runs at no size near {image_size}")


class DilatedVGG16(Encoder):
    """VGG-16 kept at stride 8 by dilation, with fc6 and fc7 as convolutions.

    Its maps are each block's last convolution, before the ReLU.
    """

    widths = (64, 128, 256, 512, 512)
    strides = (1, 2, 4, 8, 8)
    top_width = 1024
    fine_tuning_share = 0.006  # Without BatchNorm it tolerates less.

    def __init__(self, name: str, pretrained: bool) -> None:
        super().__init__()
        self.blocks = nn.ModuleList()
        inputs = 3
        for width, length, dilation in zip(
            self.widths, (2, 2, 3, 3, 3), (1, 1, 1, 1, 2), strict=True
        ):
            layers: list[nn.Module] = [conv(inputs, width, 3, dilation)]
            for _ in range(length - 1):
                layers += [nn.ReLU(inplace=True), conv(width, width, 3, dilation)]
            self.blocks.append(nn.Sequential(*layers))
            inputs = width
        self.fc6 = conv(inputs, self.top_width, 3, dilation=12)
        self.dropout = nn.Dropout(0.5)
        self.fc7 = conv(self.top_width, self.top_width)

        layers_in_order = [layer for layer in self.modules() if isinstance(layer, nn.Conv2d)]
        if pretrained:
            self._copy_imagenet(_create_with_timm(name, pretrained=True), layers_in_order)
        else:
            for layer in layers_in_order:
                nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")

    @staticmethod
    def _copy_imagenet(vgg: nn.Module, layers: list[nn.Conv2d]) -> None:
        *body, fc6, fc7 = (
            layer.state_dict() for layer in vgg.modules() if isinstance(layer, nn.Conv2d)
        )
        # Every fourth of the 4096 filters, and taps 0, 3 and 6 of fc6's seven.
        fc6 = {"weight": fc6["weight"][::4, :, ::3, ::3], "bias": fc6["bias"][::4]}
        fc7 = {"weight": fc7["weight"][::4, ::4], "bias": fc7["bias"][::4]}
        for layer, state in zip(layers, (*body, fc6, fc7), strict=True):
            layer.load_state_dict(state)

    @staticmethod
    def _pool(features: Tensor, halve: bool) -> Tensor:
        # ReLU commutes with the maximum, and is cheaper after it.
        if halve:
            return torch.relu_(F.max_pool2d(features, 3, stride=2, ceil_mode=True))
        return torch.relu_(F.max_pool2d(features, 3, stride=1, padding=1))

    def forward(self, image: Tensor) -> list[Tensor]:
        maps = [self.blocks[0](image)]
        for level in range(1, LEVELS):
            halve = self.strides[level] > self.strides[level - 1]
            maps.append(self.blocks[level](self._pool(maps[-1], halve)))
        return maps

    def top(self, deepest: Tensor) -> Tensor:
        hidden = self.dropout(torch.relu_(self.fc6(self._pool(deepest, halve=False))))
        return torch.relu_(self.fc7(hidden))

    def generic_parameters(self) -> list[nn.Parameter]:
        return [*self.blocks[0].parameters(), *self.blocks[1].parameters()]
