"""The twins, for tensors on a GPU, of `data.shrinking.resize` and `runtime.enlarging.enlarge`."""

from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional as F


def resizing_matrix(count: int, side: int, resampling: str) -> Tensor:
    """(side, count): Pillow's filter along one axis. Neither torch nor ONNX has its box filter."""
    places = 2 * torch.arange(count) + 1
    total = places[-1] + 1  # twice the count, as a value that an exported graph works out
    # Offsets between centres, in units of 1 / (2 side) source pixels, so that ties are exact.
    offsets = places * side - (2 * torch.arange(side)[:, None] + 1) * (total // 2)
    reach = total.clamp_min(2 * side)
    if resampling == "area":
        weights = ((2 * offsets > -reach) & (2 * offsets <= reach)).float()
    else:
        weights = (1 - offsets.abs() / reach).clamp_min(0)
    return weights / weights.sum(dim=1, keepdim=True)


@lru_cache(256)
def _filter(count: int, side: int, resampling: str, device: torch.device) -> Tensor:
    return resizing_matrix(count, side, resampling).to(device)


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
