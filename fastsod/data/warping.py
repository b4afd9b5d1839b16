"""Sampling a batch of maps through affine views, and getting the views to its device."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F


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
