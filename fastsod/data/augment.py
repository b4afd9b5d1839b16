"""Random crops, turns and mirroring of a whole batch in one resampling, on the batch's device."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F


class Augmentation(NamedTuple):
    zoom: float  # the largest
    rotation: float  # the largest, in degrees
    mirror: bool

    def random_views(self, count: int, random: np.random.Generator) -> NDArray[np.float32]:
        """(count, 2, 3) affine maps from the output's square to the source's."""
        extent = 1 / random.uniform(1, self.zoom, count)
        centre = (1 - extent[:, None]) * random.uniform(-1, 1, (count, 2))
        angle = np.radians(random.uniform(-self.rotation, self.rotation, count))
        flip = random.choice([-1 if self.mirror else 1, 1], count)
        cos, sin = extent * np.cos(angle), extent * np.sin(angle)
        views = np.array([[flip * cos, -sin, centre[:, 0]], [flip * sin, cos, centre[:, 1]]])
        return np.ascontiguousarray(views.transpose(2, 0, 1), np.float32)


def sampling_grid(views: Tensor, side: int) -> Tensor:
    """(B, side, side, 2). `F.affine_grid` is slower, and TF32 would blunt its product."""
    centres = torch.linspace(1 / side - 1, 1 - 1 / side, side, device=views.device)[:, None]
    across = centres * views[:, None, :, 0]  # (B, side, 2)
    down = centres * views[:, None, :, 1] + views[:, None, :, 2]
    # As complex numbers, x and y are added in one vectorised pass.
    across, down = (torch.view_as_complex(part.contiguous()) for part in (across, down))
    return torch.view_as_real(across[:, None] + down[:, :, None])


def resample(maps: Tensor, grid: Tensor) -> Tensor:
    """(B, C, H, W) maps of any type at the points of `grid`, as float32."""
    return F.grid_sample(maps.float(), grid, padding_mode="border", align_corners=False)
