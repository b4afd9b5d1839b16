"""WGI fusion in plain PyTorch, with the groups' convolutions batched."""

import torch
from torch import Tensor
from torch.nn import functional as F


def wgi_fusion(
    rgb: Tensor,
    depth: Tensor,
    residual: Tensor | None,
    conv_weight: Tensor,
    conv_bias: Tensor,
    gate_weight: Tensor,
    gate_bias: Tensor,
    mix_weight: Tensor,
    mix_bias: Tensor,
) -> Tensor:
    """Ge et al.'s equations 1 to 6, plus `residual`."""
    groups = rgb.shape[1] // conv_weight.shape[1]

    def by_group(features: Tensor) -> Tensor:
        return torch.unflatten(features, 1, (groups, -1))  # (B, groups, g, H, W)

    refined = F.conv2d(depth, conv_weight, conv_bias, padding=1, groups=groups)
    logits = F.conv2d(refined.mean(dim=(2, 3), keepdim=True), gate_weight, gate_bias, groups=groups)
    gated = by_group(refined) * by_group(logits).softmax(dim=2).to(refined.dtype)
    interleaved = torch.cat([by_group(rgb), gated], dim=2).flatten(1, 2)
    mixed = F.conv2d(interleaved, mix_weight, mix_bias)
    return mixed if residual is None else mixed + residual
