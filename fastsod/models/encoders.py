"""Encoders: five feature maps from an image, finest first."""

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fastsod.nn.layers import resize
from fastsod.support.errors import InputError
from fastsod.support.progress import quiet_loggers

LEVELS = 5
ONEDNN_CHANNEL_BLOCK = 16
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


def create_with_timm(name: str, pretrained: bool, **options: Any) -> Any:
    import timm  # It takes seconds, and a stored VGG-16 network does without it.

    if not timm.is_model(name):
        raise InputError(f"timm has no backbone {name!r}; see timm.list_models()")
    # It would warn that the classifier's weights go unused.
    # Some backbones compute with tensors as they are built, which the meta device cannot do.
    device = torch.device("cpu") if torch.get_default_device().type == "meta" else nullcontext()
    try:
        with quiet_loggers("timm.models._builder"), device:
            return timm.create_model(name, pretrained=pretrained, **options)
    except Exception as error:  # timm and the hub share no base class for theirs.
        cure = "choose another --backbone" + (", or pass --no-pretrained" if pretrained else "")
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"cannot load the backbone {name!r} ({cause}); {cure}") from error


class SubsampledConv(nn.Conv2d):
    """A strided 1×1 convolution that drops its pixels first, which gives the same result."""

    def forward(self, features: Tensor) -> Tensor:
        kept = features[..., :: self.stride[0], :: self.stride[1]]
        return F.conv2d(kept, self.weight, self.bias, groups=self.groups)


def _subsample_before_pointwise(body: nn.Module) -> None:
    """Make each narrow, strided 1×1 convolution a `SubsampledConv`.

    For such a layer in channels-last, oneDNN's weight gradient writes past its workspace:
    github.com/uxlfoundation/oneDNN/issues/6035.
    """
    for layer in body.modules():
        if not (type(layer) is nn.Conv2d and layer.kernel_size == (1, 1)):
            continue
        is_narrow = layer.in_channels // layer.groups % ONEDNN_CHANNEL_BLOCK != 0
        if is_narrow and layer.stride != (1, 1) and layer.padding == (0, 0):
            layer.__class__ = SubsampledConv


class TimmEncoder(Encoder):
    """The first five feature levels of any timm backbone."""

    def __init__(self, name: str, pretrained: bool, size: int | None = None) -> None:
        super().__init__()
        self.size = size
        self.body = create_with_timm(
            name, pretrained, features_only=True, out_indices=tuple(range(LEVELS))
        )
        _subsample_before_pointwise(self.body)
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
