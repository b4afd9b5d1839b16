"""Saliency networks as users write them, with random weights."""

from itertools import pairwise

import timm
import torch
from torch import nn
from torch.nn import functional as F


def double_conv(inputs, outputs):
    layers = []
    for width in (inputs, outputs):
        layers += nn.Conv2d(width, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs)
        layers.append(nn.ReLU(True))
    return nn.Sequential(*layers)


def decode(blocks, skips):
    x = skips[-1]
    for block, skip in zip(blocks, skips[-2::-1], strict=True):
        x = block(torch.cat([skip, F.interpolate(x, scale_factor=2, mode="bilinear")], 1))
    return x


class UNet(nn.Module):
    def __init__(self, widths=(32, 64, 128, 256)):
        super().__init__()
        self.down = nn.ModuleList(map(double_conv, (3, *widths), widths))
        pairs = reversed(list(pairwise(widths)))
        self.up = nn.ModuleList(double_conv(fine + coarse, fine) for fine, coarse in pairs)
        self.head = nn.Conv2d(widths[0], 1, 1)

    def forward(self, x):
        skips = []
        for block in self.down:
            skips.append(x := block(F.max_pool2d(x, 2) if skips else x))
        return self.head(decode(self.up, skips))


class ResNetUNet(nn.Module):
    def __init__(self, backbone="resnet50", widths=(256, 128, 64, 32)):
        super().__init__()
        self.encoder = timm.create_model(backbone, features_only=True, zero_init_last=False)
        *skips, top = self.encoder.feature_info.channels()
        levels = zip(skips[::-1], (top, *widths), widths, strict=False)
        self.up = nn.ModuleList(double_conv(skip + coarse, width) for skip, coarse, width in levels)
        self.head = nn.Conv2d(widths[-1], 1, 1)

    def forward(self, x):
        return self.head(decode(self.up, self.encoder(x)))


class LinearProbe(nn.Module):
    """One logit for each of a vision transformer's patches."""

    def __init__(self, side, backbone="vit_small_patch14_dinov2", **options):
        super().__init__()
        self.encoder = timm.create_model(backbone, img_size=side, init_values=0.5, **options)
        self.head = nn.Conv2d(self.encoder.embed_dim, 1, 1)

    def forward(self, x):
        tokens = self.encoder.forward_features(x)[:, self.encoder.num_prefix_tokens :]
        return self.head(tokens.transpose(1, 2).unflatten(2, self.encoder.patch_embed.grid_size))
