"""Small building blocks that the networks share."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fastsod.ops.convolution import Filter
from fastsod.ops.depthwise import StridedFilter
from fastsod.ops.fixed import from_weights, weights_are_fixed
from fastsod.ops.normalisation import normalise, running_scale
from fastsod.ops.resampling import resize, sum_resized_taps

RELU = nn.ReLU(inplace=True)
Joined = Tensor | Sequence[Tensor]  # a map, or maps that count as concatenated


def filter_of(weight: Tensor, bias: Tensor | None = None, dilation: int = 1) -> Filter:
    return Filter(weight, bias, dilation, weights_are_fixed())


# The next two move the channels last so that their gradients are too: adding a gradient of another
# layout to the rest takes ten times as long.
def spatial_mean(features: Tensor) -> Tensor:
    return features.movedim(1, -1).mean(dim=(1, 2), keepdim=True).movedim(-1, 1)


def first_images(features: Tensor, count: int) -> Tensor:
    return features.movedim(1, -1)[:count].movedim(-1, 1)


def folds(norm: nn.Module) -> bool:
    """Whether it is a fixed scale and shift, which the convolution before it can take in."""
    return type(norm) is nn.BatchNorm2d and not norm.training


class Conv(nn.Conv2d):
    """A convolution that keeps the map's size."""

    def __init__(
        self, inputs: int, outputs: int, kernel: int = 1, dilation: int = 1, bias: bool = True
    ) -> None:
        padding = dilation * (kernel // 2)
        super().__init__(inputs, outputs, kernel, padding=padding, dilation=dilation, bias=bias)

    def _filter(self, weight: Tensor, bias: Tensor | None) -> Any:
        return filter_of(weight, bias, self.dilation[0])

    @from_weights
    def as_filter(self, norm: nn.BatchNorm2d | None = None) -> Any:
        """With `norm` folded in."""
        if norm is None:
            return self._filter(self.weight, self.bias)
        assert norm.running_mean is not None
        scale, offset = running_scale(norm), 0 if self.bias is None else self.bias
        bias = (offset - norm.running_mean) * scale + norm.bias
        return self._filter(self.weight * scale[:, None, None, None], bias)

    def forward(self, features: Joined, activation: nn.Module | None = None) -> Tensor:
        out: Tensor = self.as_filter()(features, activation)
        return out

    def normalised(
        self, features: Joined, norm: nn.BatchNorm2d, activation: nn.Module | None
    ) -> Tensor:
        """activation(norm(self(features)))."""
        if not folds(norm):
            return normalise(self(features), norm, activation)
        out: Tensor = self.as_filter(norm)(features, activation)
        return out


class StridedConv(Conv):
    """Without bias. With one input, it is depthwise."""

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int) -> None:
        super().__init__(inputs, outputs, kernel, bias=False)
        self.stride = (stride, stride)
        if inputs == 1:
            self.in_channels = self.groups = outputs

    def _filter(self, weight: Tensor, bias: Tensor | None) -> Any:
        return StridedFilter(weight, bias, self.stride[0], weights_are_fixed())


class ConvChain(nn.Sequential):
    """Convolutions with a ReLU between each two, which the first of them applies."""

    def forward(self, features: Tensor) -> Tensor:
        layers = list(self)
        for layer, activation in zip(layers[::2], [*layers[1::2], None], strict=True):
            features = layer(features, activation)
        return features


class ConvBlock(nn.Module):
    """Convolution, BatchNorm and activation."""

    def __init__(self, layer: Conv, activation: nn.Module) -> None:
        super().__init__()
        self.conv = layer
        self.norm = nn.BatchNorm2d(layer.out_channels)
        self.activation = activation

    def forward(self, features: Joined) -> Tensor:
        return self.conv.normalised(features, self.norm, self.activation)

    @from_weights
    def _taps(self) -> Filter:
        return filter_of(self.conv.weight.permute(2, 3, 0, 1).flatten(0, 2)[..., None, None])

    def of_upsampled(self, small: Tensor, size: Sequence[int], align_corners: bool) -> Tensor:
        """A 3×3 block's result on `small` resized. Each tap is applied before resizing."""
        batch, _, height, width = small.shape
        products = self._taps()(small).permute(0, 2, 3, 1).reshape(batch, height, width, 3, -1)
        blocks = products.transpose(2, 3).reshape(batch, 3 * height, 3 * width, -1)
        summed = sum_resized_taps(blocks.permute(0, 3, 1, 2), size, align_corners)
        assert self.conv.bias is not None
        biased = summed + self.conv.bias.to(summed.dtype)[:, None, None]
        return normalise(biased, self.norm, self.activation)


def conv_relu(inputs: int, outputs: int, kernel: int = 1, dilation: int = 1) -> ConvBlock:
    return ConvBlock(Conv(inputs, outputs, kernel, dilation), nn.ReLU(inplace=True))


def conv_prelu(inputs: int, outputs: int) -> ConvBlock:
    """3×3, with one slope."""
    return ConvBlock(Conv(inputs, outputs, 3), nn.PReLU())


class MergeBlock(nn.Module):
    """A 1×1 convolution, BatchNorm and ReLU over [fine, upsample(coarse)].

    The convolution is a sum over the two parts and commutes with upsampling, so the coarse part is
    convolved while it is small and nothing is concatenated.
    """

    def __init__(self, fine_width: int, coarse_width: int, width: int) -> None:
        super().__init__()
        self.input_widths = [fine_width, coarse_width]
        self.conv = Conv(fine_width + coarse_width, width)
        self.norm = nn.BatchNorm2d(width)

    @from_weights
    def _parts(self) -> tuple[Filter, Filter]:
        whole = self.conv.as_filter(self.norm if folds(self.norm) else None)
        fine, coarse = whole.weight.split_with_sizes(self.input_widths, dim=1)
        return filter_of(fine), filter_of(coarse, whole.bias)

    def forward(self, fine: Tensor, coarse: Tensor) -> Tensor:
        if weights_are_fixed() and fine.shape[2:] == coarse.shape[2:]:
            return self.conv.normalised([fine, coarse], self.norm, RELU)
        fine_part, coarse_part = self._parts()
        upsampled = resize(coarse_part(coarse), fine.shape[2:], align_corners=True)
        if folds(self.norm):
            return fine_part(fine, RELU, residual=upsampled)
        return normalise(fine_part(fine, residual=upsampled), self.norm, RELU)


class CoinDropout(nn.Module):
    """Dropout of one half. A CPU draws eight coins a number, where PyTorch's draws one."""

    def forward(self, features: Tensor) -> Tensor:
        if not (self.training and features.is_cpu):
            return F.dropout(features, 0.5, self.training)
        words = torch.randint(2**63 - 1, (features.numel() // 8 + 1,))
        coins = (words.view(torch.uint8)[: features.numel()] & 2).to(features.dtype)  # 0 or 2
        batch, channels, *size = features.shape
        return features * coins.view(batch, *size, channels).movedim(-1, 1)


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
        # Whole rows of pixels fill a processor's vectors, which one pixel's three colours do not.
        rows, width = image.movedim(1, -1).flatten(2), image.shape[3]
        mean, deviation = (item.flatten().repeat(width) for item in (self.mean, self.deviation))
        return torch.unflatten((rows - mean) / deviation, 2, (width, 3)).movedim(-1, 1)
