"""A pyramid for a plain vision transformer, all of whose blocks work at the stride of a patch."""

from itertools import pairwise

from torch import Tensor, nn

from fastsod.models.encoders.base import Encoder
from fastsod.models.encoders.loading import (
    Backbone,
    Pretrained,
    check_filled,
    create_with_timm,
    taps_of,
)
from fastsod.nn.layers import ConvBlock, conv, resize
from fastsod.support.errors import InputError

STEM_WIDTHS = (16, 32, 64)  # at strides 2, 4 and 8
MIDDLE_WIDTH = 128


def is_plain(backbone: Backbone) -> bool:
    return len({tap.stride for tap in taps_of(backbone)}) == 1


class ViTEncoder(Encoder):
    """Five levels. Three strided convolutions give the fine ones, which patches are too coarse for.

    The block a third of the way up is added to the last of those. The blocks two thirds of the way
    up and at the top are the two deep levels.
    """

    def __init__(self, backbone: Backbone, pretrained: Pretrained, image_size: int) -> None:
        super().__init__()
        taps = taps_of(backbone)
        self.patch, width = taps[-1].stride, taps[-1].width
        if len(taps) < 3:
            raise InputError(f"the backbone {backbone.name!r} has fewer than three blocks")
        self.blocks_read = [len(taps) * third // 3 - 1 for third in (1, 2, 3)]
        self.size = self._in_whole_patches(image_size)
        self.body = create_with_timm(backbone, pretrained, img_size=self.size, num_classes=0)
        self.body.prune_intermediate_layers(self.blocks_read, prune_norm=False)
        check_filled(self.body, pretrained)
        self.stem = nn.ModuleList(
            ConvBlock(nn.Conv2d(inputs, outputs, 3, 2, 1, bias=False), nn.ReLU(inplace=True))
            for inputs, outputs in pairwise((3, *STEM_WIDTHS))
        )
        self.early = conv(width, STEM_WIDTHS[-1])
        self.middle = conv(width, MIDDLE_WIDTH)
        self.widths = (*STEM_WIDTHS, MIDDLE_WIDTH, width)
        self.strides = (2, 4, 8, self.patch, self.patch)
        self.stage_ends = [tap.module for tap in taps]
        self.mean = self.body.pretrained_cfg["mean"]
        self.deviation = self.body.pretrained_cfg["std"]

    def _in_whole_patches(self, image_size: int) -> int:
        return max(2, round(image_size / self.patch)) * self.patch

    def set_input_size(self, image_size: int, encoder_size: int | None) -> None:
        if (size := self._in_whole_patches(image_size)) == self.size:
            return
        if not hasattr(self.body, "set_input_size"):
            raise InputError(f"these weights' backbone does not take a size of {image_size}")
        self.body.set_input_size(img_size=(size, size))  # which resamples the position embedding
        self.size = size

    def forward(self, image: Tensor) -> list[Tensor]:
        early, middle, top = self.body.forward_intermediates(
            resize(image, (self.size,) * 2), self.blocks_read, norm=True, intermediates_only=True
        )
        maps = [image]
        for layer in self.stem:
            maps.append(layer(maps[-1]))
        _, finest, fine, coarse = maps
        coarse = coarse + resize(self.early(early), coarse.shape[2:])
        return [finest, fine, coarse, self.middle(middle), top]
