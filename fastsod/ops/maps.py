"""What the CPU kernels of the ordinary layers share. Other devices and types get stock PyTorch."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from fastsod.backend import current_backend
from fastsod.ops.registration import in_forward_mode
from fastsod.tensors import as_dtype

_TYPES = (torch.float32, torch.bfloat16)


class Activation(NamedTuple):
    slope: Tensor  # (1,) float32, below zero
    is_hard_swish: bool = False

    def address(self) -> tuple[int, bool]:
        return self.slope.data_ptr(), self.is_hard_swish


with torch.inference_mode(False):  # Autograd saves these.
    LINEAR, RELU = (
        Activation(torch.tensor([a], dtype=torch.float32, device="cpu")) for a in (1, 0)
    )
_FIXED = {type(None): LINEAR, nn.ReLU: RELU, nn.Hardswish: Activation(LINEAR.slope, True)}


def activation_of(module: nn.Module | None) -> Activation:
    """For None, ReLU, Hardswish, or PReLU with one slope."""
    if isinstance(module, nn.PReLU):
        return Activation(as_dtype(module.weight, torch.float32))
    return _FIXED[type(module)]


def runs_kernel(features: Tensor) -> bool:
    """A torch function mode, such as that of synchronised BatchNorm, must see the stock calls."""
    return (
        features.is_cpu
        and features.dtype in _TYPES
        and features.ndim == 4
        and features.numel() > 0
        and current_backend() != "reference"
        and not in_forward_mode()
        and not (torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") not in _TYPES)
        and (torch.compiler.is_compiling() or not torch._C._is_torch_function_mode_enabled())
    )


def dense_map(features: Tensor) -> Tensor:
    return features.contiguous(memory_format=torch.channels_last)


def is_bfloat(features: Tensor) -> bool:
    return features.dtype == torch.bfloat16


def pixel_sizes(features: Tensor) -> tuple[int, ...]:
    """PixelSizes in csrc/cpu/kernels.h, like the next."""
    return features.numel() // features.shape[1], features.shape[1], is_bfloat(features)


def window_sizes(large: Tensor, small: Tensor, window: list[int]) -> tuple[int, ...]:
    return *large.shape[:2], is_bfloat(large), *large.shape[2:], *small.shape[2:], *window


def needs_grad(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors)
