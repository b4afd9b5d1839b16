"""timm's backbones that have a pyramid of their own, convolutional or not."""

from contextlib import suppress

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fastsod.models.encoders.base import MOST_LEVELS, Encoder
from fastsod.models.encoders.loading import (
    Backbone,
    Pretrained,
    check_filled,
    create_with_timm,
    taps_of,
)
from fastsod.nn.layers import resize
from fastsod.support.errors import InputError

ONEDNN_CHANNEL_BLOCK = 16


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


class PyramidEncoder(Encoder):
    """A backbone's feature levels, or its first five."""

    def __init__(self, backbone: Backbone, pretrained: Pretrained, size: int | None = None) -> None:
        super().__init__()
        self.size, taps = size, taps_of(backbone)[:MOST_LEVELS]
        self.body = create_with_timm(
            backbone, pretrained, features_only=True, out_indices=tuple(range(len(taps)))
        )
        check_filled(self.body, pretrained)
        _subsample_before_pointwise(self.body)
        self.widths = self.body.feature_info.channels()
        self.strides = self.body.feature_info.reduction()
        wrapper = "model." if hasattr(self.body, "model") else ""
        self.stage_ends = [wrapper + tap.module for tap in taps]
        self.gives_nhwc = getattr(self.body, "output_fmt", None) == "NHWC"
        self.mean = self.body.pretrained_cfg["mean"]
        self.deviation = self.body.pretrained_cfg["std"]

    def set_input_size(self, image_size: int, encoder_size: int | None) -> None:
        self.size = encoder_size

    def forward(self, image: Tensor) -> list[Tensor]:
        maps = self.body(resize(image, (self.size,) * 2) if self.size else image)
        return [level.permute(0, 3, 1, 2) if self.gives_nhwc else level for level in maps]


def size_taken(backbone: Backbone, image_size: int) -> int:
    """The nearest size that a backbone takes: some need a multiple of a window, or one size."""
    with torch.random.fork_rng(devices=[]):
        encoder = PyramidEncoder(backbone, pretrained=False).eval()
    multiples = [-(-image_size // step) * step for step in (1, 32, 64, 128, 256)]
    for size in dict.fromkeys([*multiples, encoder.body.pretrained_cfg["input_size"][-1]]):
        with suppress(RuntimeError, AssertionError), torch.no_grad():
            encoder(torch.zeros(1, 3, size, size))
            return int(size)
    raise InputError(f"the backbone {backbone.name!r} runs at no size near {image_size}")
