"""The twins, for tensors on a GPU, of `data.shrinking.resize` and `runtime.enlarging.enlarge`."""

from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional as F


@lru_cache(256)
def _filter(count: int, side: int, resampling: str, device: torch.device) -> Tensor:
    """(side, count): Pillow's weights along one axis. Torch has no box filter like it."""
    scale = count / side
    centres = (torch.arange(side, dtype=torch.float64)[:, None] + 0.5) * scale
    offsets = (torch.arange(count) + 0.5 - centres) * (1 / max(scale, 1))
    if resampling == "area":
        weights = ((offsets > -0.5) & (offsets <= 0.5)).double()
    else:
        weights = (1 - offsets.abs()).clamp_min(0)
    return (weights / weights.sum(dim=1, keepdim=True)).to(device, torch.float32)


def shrink(photo: Tensor, side: int, resampling: str) -> Tensor:
    """uint8 (H, W, 3) -> (side, side, 3), as whole levels in float32."""
    if photo.shape[:2] == (side, side):
        return photo.float()
    down, across = (_filter(count, side, resampling, photo.device) for count in photo.shape[:2])
    with torch.autocast(photo.device.type, enabled=False):
        rows = (down @ photo.flatten(1).float()).view(side, -1, 3)
        return (rows.mT.flatten(0, 1) @ across.T).view(side, 3, side).mT.round()


def enlarge(small: Tensor, size: tuple[int, int]) -> Tensor:
    """(h, w) probabilities -> (H, W)."""
    return F.interpolate(small[None, None], size, mode="bilinear")[0, 0].clamp_(0, 1)
