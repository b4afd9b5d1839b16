"""The activations that the layers' kernels can apply to their results."""

from collections.abc import Callable

from torch import Tensor
from torch.nn import functional as F

from fastsod.native.structs import Activation

IDENTITY = "identity"
Slope = float | Tensor | None  # below zero: a number for "leaky_relu", and a weight for "prelu"

# By name: the kernels' ActivationKind, the slope if it is fixed, and the stock function.
ACTIVATIONS: dict[str, tuple[int, float, Callable[..., Tensor]]] = {
    IDENTITY: (0, 1, lambda features: features),
    "relu": (0, 0, F.relu),
    "leaky_relu": (0, 0, F.leaky_relu),
    "prelu": (0, 0, F.prelu),
    "relu6": (1, 0, F.relu6),
    "hardswish": (2, 0, F.hardswish),
    "silu": (3, 0, F.silu),
}


def activate(
    features: Tensor, activation: str, slope: Slope = None, residual: Tensor | None = None
) -> Tensor:
    """activation(features + residual), in stock PyTorch."""
    features = features if residual is None else features + residual
    return ACTIVATIONS[activation][2](features, *([] if slope is None else [slope]))


def has_one_slope(slope: Slope) -> bool:
    return not isinstance(slope, Tensor) or slope.numel() == 1


def for_kernel(activation: str, slope: Slope) -> Activation:
    kind, fixed_slope, _ = ACTIVATIONS[activation]
    if slope is None:
        return Activation(kind, fixed_slope)
    return Activation(kind, slope.item() if isinstance(slope, Tensor) else slope)
