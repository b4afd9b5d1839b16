"""A network's small maps at a photo's size."""

import numpy as np
from numpy.typing import NDArray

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


def apply_colour_rules(
    rules: Floats, photo: NDArray[np.uint8], threads: int = 1
) -> NDArray[np.uint8]:
    """The (H, W) levels of an (H, W, 3) photo under (4, h, w) rules: three slopes and an offset."""
    size = Size(*photo.shape[:2])
    if (backend := current_backend()) == "reference":
        exact = enlarge(rules[3], size) + sum(
            enlarge(rules[n], size) * photo[..., n] for n in range(3)
        )
        return np.asarray(exact.clip(0, 255).round(), np.uint8)
    rules, levels = np.ascontiguousarray(rules, np.float32), np.empty(size, np.uint8)
    arguments = (rules, Size(*rules.shape[1:]), np.ascontiguousarray(photo), levels, size)
    cpu_extension(backend).apply_colour_rules(*arguments, threads)
    return levels
