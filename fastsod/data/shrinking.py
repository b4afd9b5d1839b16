"""Pictures resized to a network's square, alike for training and prediction."""

import numpy as np
import torch
from PIL import Image
from torch.nn import functional as F

from fastsod.data.decoding import Values

RESAMPLING = {"bilinear": Image.Resampling.BILINEAR, "area": Image.Resampling.BOX}


def resize(values: Values, side: int, resampling: str) -> Values:
    """8-bit or float32 (H, W, ...) -> (side, side, ...), with Pillow's antialiasing filters."""
    if resampling == "bilinear":  # Torch's is Pillow's, but faster.
        maps = torch.from_numpy(np.require(np.atleast_3d(values), requirements=["C", "W"]))
        small = F.interpolate(
            maps[None].permute(0, 3, 1, 2), (side, side), mode="bilinear", antialias=True
        )
        return small[0].permute(1, 2, 0).numpy().reshape(side, side, *values.shape[2:])
    if values.shape[2:] == (4,):  # Pillow would take the fourth channel for transparency.
        parts = (values[..., :3], values[..., 3])
        return np.dstack([resize(part, side, resampling) for part in parts])
    return np.asarray(Image.fromarray(values).resize((side, side), RESAMPLING[resampling]))
