"""Random changes to a whole batch at once, on its device. The draws are made on the host."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

LUMA = (0.299, 0.587, 0.114)
PASTE_SHRINKING = (1.2, 2.2)


class Augmentation(NamedTuple):
    zoom: float  # the largest
    rotation: float  # the largest, in degrees
    mirror: bool
    colour: float = 0  # the largest relative change of saturation, contrast and brightness
    paste: float = 0  # the share of images that get a second object, from another image

    def random_colours(self, count: int, random: np.random.Generator) -> NDArray[np.float32]:
        """(count, 3, 4) affine maps of RGB."""
        spread = self.colour * np.array([2, 1, 1])[:, None, None, None]
        saturation, contrast, brightness = 1 + spread * random.uniform(-1, 1, (3, count, 1, 1))
        gains = brightness * (1 + self.colour / 3 * random.uniform(-1, 1, (count, 3, 1)))
        mixing = saturation * np.eye(3) + (1 - saturation) * np.array(LUMA)
        maps = np.concatenate([gains * contrast * mixing, gains * (1 - contrast) / 2], axis=2)
        return np.asarray(maps, np.float32)

    def random_pastes(self, count: int, random: np.random.Generator) -> NDArray[np.float32]:
        """(count, 2, 3) views that shrink and move a donor, or NaN where there is none."""
        extent = random.uniform(*PASTE_SHRINKING, (count, 1, 1))
        shift = (extent - 1) * random.choice([-1, 1], (count, 2, 1))
        shift[:, 1] *= random.random((count, 1))  # It goes to one side, at any height.
        views = np.concatenate([extent * np.eye(2), shift], axis=2)
        views[random.random(count) >= self.paste] = np.nan
        return np.asarray(views, np.float32)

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


def resample(maps: Tensor, grid: Tensor, padding: str = "border") -> Tensor:
    """(B, C, H, W) maps of any type at the points of `grid`, as float32."""
    return F.grid_sample(maps.float(), grid, padding_mode=padding, align_corners=False)


def recolour(images: Tensor, maps: Tensor) -> Tensor:
    mixed = torch.baddbmm(maps[..., 3:], maps[..., :3], images.flatten(2))
    return mixed.clamp_(0, 1).view(images.shape)


def paste_objects(rows: Tensor, views: Tensor) -> None:
    """In (B, 4, S, S) photos with masks, give each that has a view the object of the one before."""
    if chosen := views[:, 0, 0].isfinite().nonzero()[:, 0].tolist():
        grid = sampling_grid(views[chosen].to(rows.device), rows.shape[2])
        donors = resample(rows[[row - 1 for row in chosen]], grid, padding="zeros")
        opacity = donors[:, 3:].clone()
        donors[:, 3] = 1
        rows[chosen] = rows[chosen].lerp(donors, opacity)
