"""Pictures resized to a network's square, alike for training and prediction."""

import numpy as np
from PIL import Image

from fastsod.data.decoding import Values
from fastsod.native.backend import current_backend
from fastsod.native.extensions import cpu_extension
from fastsod.native.structs import Picture, Size

RESAMPLING = {"bilinear": Image.Resampling.BILINEAR, "area": Image.Resampling.BOX}


def shrink_arguments(source: Values, target: Values, resampling: str) -> tuple[object, ...]:
    """For the kernel, from dense (H, W) or (H, W, C) arrays of uint8 or float32."""
    pictures = (Picture(a, a.dtype == np.uint8, Size(*a.shape[:2])) for a in (source, target))
    return *pictures, source[0, 0].size, list(RESAMPLING).index(resampling)


def resize_reference(values: Values, size: tuple[int, int], resampling: str) -> Values:
    """Pillow's filter on each channel, in floats, so that 8-bit levels are rounded only once."""
    planes = np.moveaxis(np.atleast_3d(values), 2, 0).astype(np.float32)
    resized = [
        Image.fromarray(plane).resize(size[::-1], RESAMPLING[resampling]) for plane in planes
    ]
    result = np.dstack([np.asarray(plane) for plane in resized]).reshape(*size, *values.shape[2:])
    return result.round().astype(np.uint8) if values.dtype == np.uint8 else result


def resize(
    values: Values, side: int | tuple[int, int], resampling: str, threads: int = 1
) -> Values:
    """8-bit or float (H, W) or (H, W, C) -> (side, side, ...), with antialiasing, for C ≤ 4."""
    size = (side, side) if isinstance(side, int) else side
    if (backend := current_backend()) == "reference":
        return resize_reference(values, size, resampling)
    source = np.ascontiguousarray(values, np.uint8 if values.dtype == np.uint8 else np.float32)
    target = np.empty((*size, *values.shape[2:]), source.dtype)
    cpu_extension(backend).shrink(*shrink_arguments(source, target, resampling), threads)
    return target
