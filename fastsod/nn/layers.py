"""Small building blocks that the networks share."""

from collections import OrderedDict
from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional as F


def conv(inputs: int, outputs: int, kernel: int = 1, dilation: int = 1) -> nn.Conv2d:
    """A convolution with bias that keeps the map's size."""
    return nn.Conv2d(inputs, outputs, kernel, padding=dilation * (kernel // 2), dilation=dilation)


def conv_relu(inputs: int, outputs: int, kernel: int = 1, dilation: int = 1) -> nn.Sequential:
    """Convolution, BatchNorm, ReLU."""
    return _normalised(conv(inputs, outputs, kernel, dilation), nn.ReLU(inplace=True))


def conv_prelu(inputs: int, outputs: int) -> nn.Sequential:
    """3×3 convolution, BatchNorm, PReLU with one slope."""
    return _normalised(conv(inputs, outputs, 3), nn.PReLU())


def _normalised(layer: nn.Conv2d, activation: nn.Module) -> nn.Sequential:
    norm = nn.BatchNorm2d(layer.out_channels)
    return nn.Sequential(OrderedDict(conv=layer, norm=norm, activation=activation))


def resize(features: Tensor, size: Sequence[int], align_corners: bool = False) -> Tensor:
    """Bilinear resizing that leaves a map of the right size alone."""
    if tuple(features.shape[2:]) == tuple(size):
        return features
    return F.interpolate(features, tuple(size), mode="bilinear", align_corners=align_corners)


class MergeBlock(nn.Module):
    """A 1×1 convolution, BatchNorm and ReLU over [fine, upsample(coarse)].

    The convolution is a sum over the two parts and commutes with upsampling, so the coarse part is
    convolved while it is small and nothing is concatenated.
    """

    def __init__(self, fine_width: int, coarse_width: int, width: int) -> None:
        super().__init__()
        self.input_widths = [fine_width, coarse_width]
        self.conv = conv(fine_width + coarse_width, width)
        self.norm = nn.BatchNorm2d(width)

    def forward(self, fine: Tensor, coarse: Tensor) -> Tensor:
        fine_weight, coarse_weight = self.conv.weight.split_with_sizes(self.input_widths, dim=1)
        merged = F.conv2d(fine, fine_weight)
        coarse = F.conv2d(coarse, coarse_weight, self.conv.bias)
        merged += resize(coarse, fine.shape[2:], align_corners=True)
        return F.relu(self.norm(merged), inplace=True)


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
        self.register_buffer("mean", Tensor(mean).view(3, 1, 1))
        self.register_buffer("deviation", Tensor(deviation).view(3, 1, 1))

    def forward(self, image: Tensor) -> Tensor:
        return (image - self.mean) / self.deviation
