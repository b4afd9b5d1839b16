"""Small building blocks that the networks share, in stock PyTorch."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fastsod.ops.layers.resize import sum_resized_taps_reference


def conv(inputs: int, outputs: int, kernel: int = 1, dilation: int = 1) -> nn.Conv2d:
    """A convolution that keeps the map's size."""
    return nn.Conv2d(inputs, outputs, kernel, padding=dilation * (kernel // 2), dilation=dilation)


def resize(features: Tensor, size: Sequence[int], align_corners: bool = False) -> Tensor:
    """Bilinear: (B, C, H, W) -> (B, C, *size)."""
    return F.interpolate(features, size, mode="bilinear", align_corners=align_corners)


def join(maps: Sequence[Tensor]) -> Tensor:
    """Concatenate (B, C, H, W) maps along their channels."""
    return torch.cat(list(maps), dim=1) if len(maps) > 1 else maps[0]


class ConvBlock(nn.Module):
    """A convolution, BatchNorm and an activation."""

    def __init__(self, layer: nn.Conv2d, activation: nn.Module) -> None:
        super().__init__()
        self.conv = layer
        self.norm = nn.BatchNorm2d(layer.out_channels)
        self.activation = activation

    def forward(self, *inputs: object) -> Tensor:
        out: Tensor = self.activation(self.norm(self.conv(*inputs)))
        return out


def conv_relu(inputs: int, outputs: int, kernel: int = 1, dilation: int = 1) -> ConvBlock:
    return ConvBlock(conv(inputs, outputs, kernel, dilation), nn.ReLU(inplace=True))


def conv_prelu(inputs: int, outputs: int) -> ConvBlock:
    """A 3×3 convolution, BatchNorm, and a PReLU with one slope for all channels."""
    return ConvBlock(conv(inputs, outputs, 3), nn.PReLU())


class UpsampledConv(nn.Conv2d):
    """A 3×3 convolution of a map that is first resized bilinearly.

    Resizing is linear, so each of the nine taps is applied while the map is still small.
    """

    def __init__(self, width: int, align_corners: bool) -> None:
        super().__init__(width, width, 3, padding=1)
        self.align_corners = align_corners

    def forward(self, small: Tensor, size: Sequence[int]) -> Tensor:  # type: ignore[override]
        """(B, C, h, w) -> (B, C, *size)."""
        batch, _, height, width = small.shape
        taps = self.weight.permute(2, 3, 0, 1).flatten(0, 2)[..., None, None]  # (9C, C, 1, 1)
        products = F.conv2d(small, taps).permute(0, 2, 3, 1).reshape(batch, height, width, 3, -1)
        blocks = products.transpose(2, 3).reshape(batch, 3 * height, 3 * width, -1)
        summed = sum_resized_taps_reference(blocks.permute(0, 3, 1, 2), size, self.align_corners)
        assert self.bias is not None
        return summed + self.bias.to(summed.dtype)[:, None, None]


class PerImageNorm(nn.BatchNorm2d):
    """BatchNorm that predicts with each image's own statistics, as DMRA's released script does."""

    def forward(self, features: Tensor) -> Tensor:
        if self.training:
            return super().forward(features)
        return F.group_norm(features, self.num_features, self.weight, self.bias, self.eps)


class Standardise(nn.Module):
    """Subtract a fixed mean from each colour and divide by a fixed deviation."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, mean: Sequence[float], deviation: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32).view(3, 1, 1))
        self.register_buffer(
            "deviation", torch.tensor(deviation, dtype=torch.float32).view(3, 1, 1)
        )

    def forward(self, image: Tensor) -> Tensor:
        # Whole rows of pixels fill a processor's vectors, which one pixel's three colours do not.
        rows, width = image.movedim(1, -1).flatten(2), image.shape[3]
        mean, deviation = (item.flatten().repeat(width) for item in (self.mean, self.deviation))
        return torch.unflatten((rows - mean) / deviation, 2, (width, 3)).movedim(-1, 1)
