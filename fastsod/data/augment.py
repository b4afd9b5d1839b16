"""Random crops and mirroring of a whole batch in one resampling, on the batch's device."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

LARGEST_ZOOM = 272 / 224


def random_views(count: int, random: np.random.Generator) -> Tensor:
    """(count, 2, 3) affine maps: zoom by up to `LARGEST_ZOOM`, crop anywhere, mirror half."""
    extent = 1 / random.uniform(1, LARGEST_ZOOM, count)
    views = np.zeros((count, 2, 3), np.float32)
    views[:, 0, 0] = extent * random.choice([-1, 1], count)
    views[:, 1, 1] = extent
    views[:, :, 2] = (1 - extent[:, None]) * random.uniform(-1, 1, (count, 2))
    return torch.from_numpy(views)


def apply_views(maps: Tensor, views: Tensor, side: int) -> Tensor:
    """Resample float (B, C, H, W) maps to (B, C, side, side)."""
    grid = F.affine_grid(views, [len(maps), 1, side, side], align_corners=False)
    return F.grid_sample(maps, grid, padding_mode="border", align_corners=False)
