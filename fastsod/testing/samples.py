"""What the catalogue needs beside `fastsod.ops.samples`: the layers' arguments, and fixed pairs."""

from typing import Any

import torch
from torch import Tensor

from fastsod.ops import depth_ranking_loss
from fastsod.ops.samples import random_map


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
