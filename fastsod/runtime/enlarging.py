"""A network's small maps at a photo's size."""

import numpy as np

from fastsod.metrics.inputs import resize_bilinear
from fastsod.native.backend import current_backend
from fastsod.native.extensions import cpu_extension
from fastsod.native.structs import Size
from fastsod.runtime.step import Floats


def enlarge(small: Floats, size: tuple[int, int], threads: int = 1) -> Floats:
    """Bilinear interpolation: (h, w) -> (H, W)."""
    if (backend := current_backend()) == "reference":
        return np.ascontiguousarray(resize_bilinear(small, size), np.float32)
    small, large = np.ascontiguousarray(small, np.float32), np.empty(size, np.float32)
    cpu_extension(backend).enlarge(small, Size(*small.shape), large, Size(*size), threads)
    return large
