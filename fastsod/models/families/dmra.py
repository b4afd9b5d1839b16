"""DMRA and WGI-Net: saliency from RGB and depth.

Piao et al., 2019, "Depth-induced Multi-scale Recurrent Attention Network for Saliency Detection".
Ge et al., 2021, "WGI-Net: A weighted group integration network for RGB-D salient object detection",
which is DMRA with a WGI fusion added at each level.
"""

import sys
from dataclasses import dataclass, field
from functools import partial
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fastsod.models.backbones import create_encoder
from fastsod.models.encoders.loading import Pretrained
from fastsod.models.network import ModelConfig, Network, Outputs
from fastsod.models.registry import register_family
from fastsod.nn import WGIFusion
from fastsod.nn.conv_lstm import ConvLSTMCell
from fastsod.nn.layers import (
    ConvBlock,
    PerImageNorm,
    Standardise,
    UpsampledConv,
    conv,
    conv_prelu,
    conv_relu,
    resize,
)

STRIDE = 4  # at which the levels are summed
GROUPS = 8
RECURRENT_STEPS = 3
RGB_MEAN = (0.447, 0.407, 0.386)
RGB_DEVIATION = (0.244, 0.250, 0.253)


@dataclass(frozen=True)
class DMRAConfig(ModelConfig):
    fusion_width: int = 64  # of everything after the levels are summed
    widest_level: int | None = None  # Wider features are first projected to this.
    late_wgi: bool = False  # WGI joins each level's result, not its first sum
    # These two describe DMRA's released weights, so an import sets them, and no preset does.
    align_corners: bool = field(default=False, metadata={"of_the_weights": True})
    per_image_statistics: bool = field(default=False, metadata={"of_the_weights": True})

    @property
    def reads_depth(self) -> bool:
        return True

    @property
    def has_wgi(self) -> bool:
        return False


@dataclass(frozen=True)
class WGIConfig(DMRAConfig):
    @property
    def has_wgi(self) -> bool:
        return True


PRESETS = {
    "wgi": WGIConfig("wgi", "vgg19_bn.tv_in1k", image_size=256),
    "wgi-late": WGIConfig("wgi", "vgg19_bn.tv_in1k", image_size=256, late_wgi=True),
    "wgi-lite": WGIConfig(
        "wgi", "mobilenetv3_large_100.ra_in1k", image_size=224, fusion_width=16, widest_level=64
    ),
    "dmra": DMRAConfig("dmra", "vgg19_bn.tv_in1k", image_size=256),
}


def _mean(features: Tensor) -> Tensor:
    return F.adaptive_avg_pool2d(features, 1)


class DepthRefinement(nn.Module):
    """Fuses one level's RGB and depth features into a map at stride 4."""

    def __init__(self, inputs: int, stride: int, is_finest: bool, config: DMRAConfig) -> None:
        super().__init__()
        width = min(-(-inputs // GROUPS) * GROUPS, config.widest_level or sys.maxsize)
        self.rgb_projection = nn.Identity() if width == inputs else conv(inputs, width)
        self.depth_projection = nn.Identity() if width == inputs else conv(inputs, width)
        self.depth_residual = nn.Sequential(conv_prelu(width, width), conv_prelu(width, width))
        wgi_width = config.fusion_width if config.late_wgi else width
        self.wgi = WGIFusion(width, wgi_width, GROUPS) if config.has_wgi else None
        self.pooling = STRIDE // stride  # 0 for a level that is upsampled
        self.config = config
        refining = (
            conv(width, width, 3) if self.pooling else UpsampledConv(width, config.align_corners)
        )
        self.refine = ConvBlock(refining, nn.PReLU())
        self.reduce = (
            nn.Identity()
            if is_finest and width == config.fusion_width
            else conv_prelu(width, config.fusion_width)
        )

    def _to_size(self, features: Tensor, size: tuple[int, int]) -> Tensor:
        if self.pooling > 1:
            features = F.max_pool2d(features, self.pooling, ceil_mode=True)
        return resize(features, size, self.config.align_corners)

    def forward(self, rgb: Tensor, depth: Tensor, size: tuple[int, int]) -> Tensor:
        rgb, depth = self.rgb_projection(rgb), self.depth_projection(depth)
        fused = rgb + self.depth_residual(depth)
        if self.wgi is not None and not self.config.late_wgi:
            fused = self.wgi(rgb, depth, residual=fused)
        resized = self._to_size(fused, size)
        refined = self.refine(resized) if self.pooling else self.refine(fused, size)
        reduced: Tensor = self.reduce(resized + refined)
        if self.wgi is not None and self.config.late_wgi:
            return reduced + self._to_size(self.wgi(rgb, depth), size)
        return reduced


class MultiScaleWeighting(nn.Module):
    """Six views of the fused map, weighted for each image by its deepest depth features."""

    def __init__(self, width: int, depth_width: int, align_corners: bool) -> None:
        super().__init__()
        self.align_corners = align_corners
        self.branches = nn.ModuleList(
            [conv_relu(width, width), *(conv_relu(width, width, 3, rate) for rate in (1, 7, 5, 3))]
        )
        self.pooled_branch = conv_relu(width, width)
        self.depth_summary = conv(depth_width, width, 3)
        self.scorer = conv(width, len(self.branches) + 1)

    def forward(self, fused: Tensor, depth: Tensor) -> Tensor:
        scores = self.scorer(_mean(self.depth_summary(depth)))  # (B, 6, 1, 1)
        weights = (scores.shape[1] * scores.softmax(dim=1)).split(1, dim=1)
        pooled = self.pooled_branch(F.max_pool2d(fused, 4, ceil_mode=True))
        total: Tensor = weights[-1] * resize(pooled, fused.shape[2:], self.align_corners)
        for index, branch in enumerate(self.branches):
            total = torch.addcmul(total, weights[index], branch(fused))
        return total


class RecurrentAttention(nn.Module):
    """Three passes of a ConvLSTM stack under channel attention, then spatial attention."""

    def __init__(self, width: int) -> None:
        super().__init__()
        widths = ((width, width), (width, width // 2), (width // 2, width))
        self.cells = nn.ModuleList(ConvLSTMCell(*pair) for pair in widths)
        self.input_attention = conv(width, width, 3)
        self.hidden_attention = conv(width, width, 3)
        self.reduce = conv(RECURRENT_STEPS * width, width)
        self.spatial_attention = conv(RECURRENT_STEPS * width, 1)
        self.classifier = conv(width, 2)

    def forward(self, features: Tensor) -> Tensor:
        bottom, middle, top = (cast(ConvLSTMCell, cell) for cell in self.cells)
        input_scores = _mean(self.input_attention(features))

        def attend(top_hidden: Tensor) -> Tensor:
            scores = input_scores + _mean(self.hidden_attention(top_hidden))
            return bottom.read(
                features * (scores.shape[1] * scores.softmax(dim=1)).to(features.dtype)
            )

        # Attention lags the top cell by two steps, so the first two see its zero state alike.
        attended = attend(torch.zeros_like(input_scores))
        low = mid = high = None
        tops = []
        for _ in range(2):
            low = bottom(attended, low)
            mid = middle(middle.read(low.hidden), mid)
            tops.append(high := top(top.read(mid.hidden), high))
        low = bottom(attend(tops[0].hidden), low)
        mid = middle(middle.read(low.hidden), mid)
        last_gate = top.output_gate(mid.hidden, tops[1])
        gates = torch.cat([tops[0].output_gate, tops[1].output_gate, last_gate], dim=1)
        logits = self.classifier(self.reduce(gates) * self.spatial_attention(gates).sigmoid())
        # A softmax over two classes is the sigmoid of their difference.
        saliency: Tensor = logits[:, 1:] - logits[:, :1]
        return saliency


@register_family(PRESETS)
class DMRA(Network):
    """Two encoders, a refinement block a level, multiscale weighting and recurrent attention."""

    config: DMRAConfig
    resampling = "area"

    def __init__(self, config: DMRAConfig, pretrained_backbone: Pretrained) -> None:
        super().__init__(config)
        self.standardise = Standardise(RGB_MEAN, RGB_DEVIATION)
        self.rgb_encoder = create_encoder(config, pretrained_backbone)
        self.depth_encoder = create_encoder(config, pretrained_backbone)
        levels = zip(self.rgb_encoder.widths, self.rgb_encoder.strides, strict=True)
        self.levels = nn.ModuleList(
            DepthRefinement(width, stride, index == 0, config)
            for index, (width, stride) in enumerate(levels)
        )
        self.weighting = MultiScaleWeighting(
            config.fusion_width, self.depth_encoder.widths[-1], config.align_corners
        )
        self.attention = RecurrentAttention(config.fusion_width)
        for name, layer in list(self.named_modules()):
            if config.per_image_statistics and isinstance(layer, nn.BatchNorm2d):
                self.set_submodule(name, PerImageNorm(layer.num_features))
        self.finish(partial(nn.init.normal_, std=0.01))

    def prepare_for_blank_depth(self) -> None:
        # Without a bias, blank depth would give every BatchNorm a variance of zero, and each would
        # multiply the gradient by 300.
        norms = [item for item in self.depth_encoder.modules() if isinstance(item, nn.BatchNorm2d)]
        if norms and not norms[0].bias.any():
            nn.init.constant_(norms[0].bias, 0.1)

    def forward(self, image: Tensor, depth: Tensor) -> Outputs:
        """Saliency logits at the size of `image` (B, 3, H, W) and `depth` (B, 1, H, W)."""
        rgb_maps = self.rgb_encoder(self.standardise(image))
        depth = depth.expand(-1, 3, -1, -1).contiguous(memory_format=torch.channels_last)
        depth_maps = self.depth_encoder(depth)
        size = (-(-image.shape[2] // STRIDE), -(-image.shape[3] // STRIDE))
        fused = sum(
            level(rgb_map, depth_map, size)
            for level, rgb_map, depth_map in zip(self.levels, rgb_maps, depth_maps, strict=True)
        )
        logits = self.attention(self.weighting(fused, depth_maps[-1]))
        return Outputs([resize(logits, image.shape[2:], self.config.align_corners)], [])
