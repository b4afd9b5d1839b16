"""All ten ops, described alike. The contract tests, `doctor` and the benchmarks go through it."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from fastsod import ops
from fastsod.ops.layers.batch_norm import batch_norm_act
from fastsod.ops.layers.conv import conv2d
from fastsod.ops.layers.lstm import lstm_gates
from fastsod.ops.layers.max_pool import max_pool2d
from fastsod.ops.layers.resize import interpolate
from fastsod.ops.samples import (
    attention_arguments,
    metrics_arguments,
    ranking_arguments,
    wgi_arguments,
)
from fastsod.testing import samples
from fastsod.testing.agreement import Op


class Entry(NamedTuple):
    function: Op
    names: str  # of the arguments that `make` returns
    make: Callable[..., list[Tensor]]  # from sizes, of which the batch is the first
    tiny: tuple[int, ...]
    ragged: tuple[int, ...]  # which no tile divides
    typical: tuple[int, ...]  # as the networks meet them
    roundings: float = 1  # how many times as much as the textbook's its algorithm rounds there


def _conv(features: Tensor, weight: Tensor, bias: Tensor, residual: Tensor) -> Tensor:
    return conv2d(features, weight, bias, padding=1, residual=residual)


def _depthwise(features: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return conv2d(features, weight, bias, padding=2, groups=len(weight))


def _batch_norm(features: Tensor, weight: Tensor, bias: Tensor, residual: Tensor) -> Tensor:
    running = torch.zeros_like(weight), torch.ones_like(weight)
    return batch_norm_act(
        features, *running, weight, bias, training=True, residual=residual, activation="silu"
    )[0]


def _max_pool(features: Tensor) -> Tensor:
    return max_pool2d(features, 3, stride=2, padding=1)


def _resize(features: Tensor) -> Tensor:
    return interpolate(features, scale_factor=2, mode="bilinear")


def _lstm(gates: Tensor, cell: Tensor) -> Tensor:
    return lstm_gates(gates, cell).hidden


CATALOGUE = {
    "wgi": Entry(
        ops.wgi_fusion,
        "rgb depth residual conv_weight conv_bias gate_weight gate_bias mix_weight mix_bias",
        wgi_arguments,
        tiny=(1, 1, 1, 1, 1, 1),
        ragged=(2, 15, 3, 19, 7, 11),
        typical=(2, 128, 8, 128, 64, 64),
    ),
    "attention": Entry(
        ops.nonlocal_attention,
        "q k v",
        attention_arguments,
        tiny=(1, 1, 2, 1, 1),
        ragged=(3, 33, 67, 41, 17),
        typical=(2, 784, 784, 512, 170),
    ),
    "ranking": Entry(
        samples.seeded_ranking_loss,
        "pred target",
        ranking_arguments,
        tiny=(1, 1, 1),
        ragged=(3, 7, 11),
        typical=(10, 224, 224),
    ),
    "metrics": Entry(
        ops.saliency_metrics,
        "preds masks",
        metrics_arguments,
        tiny=(1, 1, 2),
        ragged=(3, 37, 53),
        typical=(2, 240, 320),
    ),
    "conv": Entry(
        _conv,
        "features weight bias residual",
        samples.conv_arguments,
        tiny=(1, 1, 1, 1, 1),
        ragged=(2, 11, 19, 7, 11),
        typical=(2, 128, 128, 56, 56),
        roundings=4,  # Winograd's F(4, 3)
    ),
    "depthwise": Entry(
        _depthwise,
        "features weight bias",
        samples.depthwise_arguments,
        tiny=(1, 2, 1, 1),
        ragged=(3, 21, 7, 11),
        typical=(8, 120, 28, 28),
    ),
    "batch_norm": Entry(
        _batch_norm,
        "features weight bias residual",
        samples.batch_norm_arguments,
        tiny=(1, 1, 2, 2),
        ragged=(3, 21, 7, 11),
        typical=(8, 64, 56, 56),
    ),
    "max_pool": Entry(
        _max_pool,
        "features",
        samples.map_argument,
        tiny=(1, 1, 1, 1),
        ragged=(3, 21, 7, 11),
        typical=(8, 64, 112, 112),
    ),
    "resize": Entry(
        _resize,
        "features",
        samples.map_argument,
        tiny=(1, 8, 1, 1),
        ragged=(3, 21, 7, 11),
        typical=(8, 64, 56, 56),
    ),
    "lstm": Entry(
        _lstm,
        "gates cell",
        samples.lstm_arguments,
        tiny=(1, 1, 1, 1),
        ragged=(3, 21, 7, 11),
        typical=(2, 64, 64, 64),
    ),
}
