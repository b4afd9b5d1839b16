"""The papers' formulas written as printed: baselines for benchmarks, oracles for tests."""

import torch
from torch import Tensor
from torch.nn import functional as F


def wgi_as_printed(
    rgb: Tensor,
    depth: Tensor,
    residual: Tensor,
    conv_weight: Tensor,
    conv_bias: Tensor,
    gate_weight: Tensor,
    gate_bias: Tensor,
    mix_weight: Tensor,
    mix_bias: Tensor,
) -> Tensor:
    """Slice, treat each group by itself, concatenate and mix."""
    width = conv_weight.shape[1]
    parts = []
    for first in range(0, rgb.shape[1], width):
        group = slice(first, first + width)
        refined = F.conv2d(depth[:, group], conv_weight[group], conv_bias[group], padding=1)
        logits = F.conv2d(F.adaptive_avg_pool2d(refined, 1), gate_weight[group], gate_bias[group])
        parts += [rgb[:, group], refined * logits.softmax(dim=1)]
    return residual + F.conv2d(torch.cat(parts, dim=1), mix_weight, mix_bias)
