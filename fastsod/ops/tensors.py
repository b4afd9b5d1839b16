"""Tensors as kernels read and write them. Each helper is free where nothing has to change."""

from collections.abc import Sequence

import torch
from torch import Tensor


def as_dtype(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor if tensor.dtype == dtype else tensor.to(dtype)


def dense_float(tensor: Tensor) -> Tensor:
    return as_dtype(tensor, torch.float32).contiguous()


def empty_map(like: Tensor, channels: int, size: Sequence[int] = ()) -> Tensor:
    """A channels-last (B, channels, H, W) map."""
    shape = (like.shape[0], channels, *(size or like.shape[2:]))
    return torch.empty(
        shape, dtype=like.dtype, device=like.device, memory_format=torch.channels_last
    )


def needs_grad(*values: object) -> bool:
    return torch.is_grad_enabled() and any(
        isinstance(value, Tensor) and value.requires_grad for value in values
    )
