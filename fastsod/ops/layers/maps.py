"""What the layers' ops share."""

import torch
from torch import Tensor

from fastsod.native.structs import PixelSizes, Size, WindowSizes

Pair = int | tuple[int, ...] | list[int]  # along both axes, as stock layers take it


def same_on_both_axes(value: Pair) -> int | None:
    if isinstance(value, int):
        return value
    return value[0] if value[0] == value[-1] else None


def not_a_map(features: Tensor) -> str | None:
    """Why the kernels cannot take this as a (B, C, H, W) map, or None."""
    if features.ndim != 4 or features.layout != torch.strided:
        return "its input is not a dense (B, C, H, W) map"
    return None if features.numel() else "its input is empty"


def is_like(other: object, shape: tuple[int, ...], features: Tensor) -> bool:
    """Whether `other` is a tensor of that shape, with the dtype and device of `features`."""
    return (
        isinstance(other, Tensor)
        and other.shape == shape
        and (other.dtype, other.device) == (features.dtype, features.device)
    )


def dense_map(features: Tensor) -> Tensor:
    return features.contiguous(memory_format=torch.channels_last)


def is_bfloat(features: Tensor) -> bool:
    return features.dtype == torch.bfloat16


def size_of(features: Tensor) -> Size:
    return Size(*features.shape[2:])


def pixel_sizes(features: Tensor) -> PixelSizes:
    channels = features.shape[1]
    return PixelSizes(features.numel() // channels, channels, is_bfloat(features))


def window_sizes(
    source: Tensor, target: Tensor, side: int, stride: int, padding: int
) -> WindowSizes:
    sizes = (size_of(source), size_of(target))
    return WindowSizes(
        len(source), source.shape[1], is_bfloat(source), *sizes, side, stride, padding
    )
