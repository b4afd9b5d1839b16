"""Random arguments for the ops, in fp32 on the CPU. Tests and benchmarks use them too."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from fastsod.ops import depth_ranking_loss


def wgi_arguments(
    batch: int, channels: int, groups: int, outputs: int, height: int, width: int
) -> list[Tensor]:
    """Channels-last maps, and weights at a scale that makes every term count."""
    group = channels // groups
    rgb, depth, residual = (
        random_map(batch, count, height, width) for count in (channels, channels, outputs)
    )
    return [
        *(rgb, depth.add_(0.5), residual),
        *(torch.randn(channels, group, 3, 3) / (9 * group) ** 0.5, torch.randn(channels)),
        *(torch.randn(channels, group, 1, 1) / group**0.5, torch.randn(channels)),
        *(torch.randn(outputs, 2 * channels, 1, 1) / channels**0.5, torch.randn(outputs)),
    ]


def attention_arguments(
    batch: int, queries: int, keys: int, key_width: int, value_width: int
) -> list[Tensor]:
    shapes = [(queries, key_width), (keys, key_width), (keys, value_width)]
    return [torch.randn(batch, *shape) for shape in shapes]


def ranking_arguments(batch: int, height: int, width: int) -> list[Tensor]:
    """8-bit depth, so that equal pairs, zeros and ratios of exactly 1.02 all occur."""
    shape = (batch, 1, height, width)
    return [torch.randn(shape), torch.randint(0, 3, shape) * torch.randint(48, 54, shape) / 255]


def seeded_ranking_loss(
    pred: Tensor,
    target: Tensor,
    valid: Tensor | None = None,
    pairs: Tensor | None = None,
    **options: Any,
) -> Tensor:
    """The loss over the same pairs on every call and device."""
    generator = torch.Generator().manual_seed(7)
    return depth_ranking_loss(
        pred, target.detach(), valid=valid, pairs=pairs, generator=generator, **options
    )


def metrics_arguments(batch: int, height: int, width: int) -> list[Tensor]:
    """Blobby masks, and predictions like a network's: saturated, with soft edges and mistakes."""

    def smooth_noise(cells: int) -> Tensor:
        noise = torch.randn(batch, 1, cells, cells)
        return F.interpolate(noise, (height, width), mode="bicubic")[:, 0]

    y, x = torch.linspace(-1, 1, height)[:, None], torch.linspace(-1, 1, width)
    field = 1.5 - 5 * (x**2 + y**2) + 0.6 * smooth_noise(6)
    return [((3 * field + 2 * smooth_noise(12)).sigmoid() * 255).round().byte(), field > 0]


def random_map(batch: int, channels: int, height: int, width: int) -> Tensor:
    return torch.randn(batch, height, width, channels).permute(0, 3, 1, 2)


def map_argument(*shape: int) -> list[Tensor]:
    return [random_map(*shape)]


def conv_arguments(batch: int, inputs: int, outputs: int, height: int, width: int) -> list[Tensor]:
    features, residual = (random_map(batch, count, height, width) for count in (inputs, outputs))
    weight = torch.randn(outputs, inputs, 3, 3) / (9 * inputs) ** 0.5
    return [features, weight, torch.randn(outputs), residual]


def depthwise_arguments(*shape: int) -> list[Tensor]:
    return [random_map(*shape), torch.randn(shape[1], 1, 5, 5) / 5, torch.randn(shape[1])]


def batch_norm_arguments(*shape: int) -> list[Tensor]:
    return [random_map(*shape) * 3 + 2, *torch.randn(2, shape[1]), random_map(*shape)]


def lstm_arguments(batch: int, channels: int, height: int, width: int) -> list[Tensor]:
    return [random_map(batch, count, height, width) for count in (4 * channels, channels)]
