"""The activations that the layers' kernels can apply to their results."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from fastsod.native.activations import IDENTITY as IDENTITY
from fastsod.native.activations import KERNEL_ACTIVATIONS
from fastsod.native.structs import Activation

Slope = float | Tensor | None  # below zero: a number for "leaky_relu", and a weight for "prelu"

# The stock function of each that has a gradient.
ACTIVATIONS: dict[str, Callable[..., Tensor]] = {
    IDENTITY: lambda features: features,
    "relu": F.relu,
    "leaky_relu": F.leaky_relu,
    "prelu": F.prelu,
    "relu6": F.relu6,
    "hardswish": F.hardswish,
    "silu": F.silu,
}


def activate(
    features: Tensor, activation: str, slope: Slope = None, residual: Tensor | None = None
) -> Tensor:
    """activation(features + residual), in stock PyTorch."""
    features = features if residual is None else features + residual
    return ACTIVATIONS[activation](features, *([] if slope is None else [slope]))


def has_one_slope(slope: Slope) -> bool:
    return not isinstance(slope, Tensor) or slope.numel() == 1


def slope_tensor(slope: Slope, like: Tensor) -> Tensor | None:
    """As a registered op takes it. A number is kept in fp32, whatever the layer's dtype."""
    if isinstance(slope, float | int):
        return like.new_full((1,), slope, dtype=torch.float32)
    return slope


def for_kernel(activation: str, slope: Slope) -> Activation:
    kind, fixed_slope = KERNEL_ACTIVATIONS[activation]
    if slope is None:
        return Activation(kind, fixed_slope)
    return Activation(kind, slope.item() if isinstance(slope, Tensor) else slope)
