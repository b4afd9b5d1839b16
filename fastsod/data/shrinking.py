"""Pictures squeezed to a network's square, alike for training and prediction."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional as F

from fastsod.data import grey_maps


def squeezed(values: NDArray[Any], side: int, resampling: str) -> NDArray[Any]:
    """`grey_maps.resize` for (H, W) or (H, W, C). Torch's bilinear is Pillow's, but faster."""
    if resampling != "bilinear":
        if values.shape[2:] != (4,):
            return grey_maps.resize(values, side, resampling)
        # Pillow would take the fourth channel for transparency.
        return np.dstack(
            [grey_maps.resize(part, side, resampling) for part in (values[..., :3], values[..., 3])]
        )
    maps = torch.from_numpy(np.require(np.atleast_3d(values), requirements=["C", "W"]))[None]
    small = F.interpolate(maps.permute(0, 3, 1, 2), (side, side), mode="bilinear", antialias=True)
    return small[0].permute(1, 2, 0).numpy().reshape(side, side, *values.shape[2:])
