"""Sampling a batch of maps through affine views, and getting the views to its device."""

from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from fastsod.native.backend import current_backend
from fastsod.native.extensions import cpu_extension
from fastsod.native.structs import Picture, Size


def to_device(values: Tensor | NDArray[np.generic], device: torch.device) -> Tensor:
    """Without waiting for a GPU, as a copy from pageable memory could."""
    tensor = (
        values if isinstance(values, Tensor) else torch.from_numpy(np.ascontiguousarray(values))
    )
    is_upload = device.type == "cuda" and tensor.is_cpu
    return (tensor.pin_memory() if is_upload else tensor).to(device, non_blocking=is_upload)


def sampling_grid(views: Tensor, side: int) -> Tensor:
    """(B, side, side, 2). `F.affine_grid` is slower, and TF32 would blunt its product."""
    centres = torch.linspace(1 / side - 1, 1 - 1 / side, side, device=views.device)[:, None]
    across = centres * views[:, None, :, 0]  # (B, side, 2)
    down = centres * views[:, None, :, 1] + views[:, None, :, 2]
    # As complex numbers, x and y are added in one vectorised pass.
    across, down = (torch.view_as_complex(part.contiguous()) for part in (across, down))
    return torch.view_as_real(across[:, None] + down[:, :, None])


def resample(maps: Tensor, grid: Tensor, padding: str = "border") -> Tensor:
    """(B, C, H, W) maps of any type at the points of `grid`, as float32."""
    return F.grid_sample(maps.float(), grid, padding_mode=padding, align_corners=False)


def _fits_the_kernel(maps: Tensor) -> bool:
    """It reads a pixel as one word: a photo's four bytes with its mask, or one plane's float."""
    is_plain = type(maps) is Tensor and maps.is_cpu and not maps.requires_grad
    is_one_word = maps.dtype == torch.float32 or (maps.dtype, maps.shape[1]) == (torch.uint8, 4)
    return is_plain and is_one_word and min(maps.shape[2:]) > 1 and current_backend() != "reference"


class Warp:
    """Samples maps through (B, 2, 3) affine views, into squares of `side`."""

    def __init__(self, views: Tensor, side: int) -> None:
        self.views, self.side = views, side

    @cached_property
    def _grid(self) -> Tensor:
        return sampling_grid(self.views, self.side)

    def __call__(self, maps: Tensor) -> Tensor:
        """(N, C, H, W) through the last N views, as float32. Eight-bit levels come to [0, 1]."""
        rows, are_levels = slice(len(self.views) - len(maps), None), maps.dtype == torch.uint8
        if not _fits_the_kernel(maps):
            warped = resample(maps, self._grid[rows])
            return warped.div_(255) if are_levels else warped
        pixels = (maps.permute(0, 2, 3, 1) if are_levels else maps).contiguous()
        views = self.views[rows].repeat_interleave(1 if are_levels else maps.shape[1], dim=0)
        warped = maps.new_empty((*maps.shape[:2], self.side, self.side), dtype=torch.float32)
        pictures = Picture(pixels, are_levels, Size(*maps.shape[2:]))
        cpu_extension(current_backend()).warp(
            pictures, len(views), views.contiguous(), warped, self.side, torch.get_num_threads()
        )
        return warped
