"""Depth maps, from any of their usual encodings to one: [0, 1], near high, with a validity mask."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fastsod.data import decoding, holes
from fastsod.data.decoding import Header, Values, decoder_errors
from fastsod.data.grey_maps import one_channel
from fastsod.data.listing import ARRAY_SUFFIXES, has_suffix
from fastsod.support.errors import InputError

DepthSource = Path | Image.Image | Values


class Depth(NamedTuple):
    nearness: NDArray[np.float32]  # (H, W) in [0, 1]; holes hold their closest valid pixel's value
    valid: NDArray[np.bool_]


def _is_too_large(shape: Sequence[int]) -> bool:
    channels = 3 if tuple(shape[2:]) == (3,) else 1
    return math.prod(shape) > channels * decoding.MAX_PIXELS


def _read_array(path: Path) -> Values:
    with decoder_errors(path, "a depth array"), decoding.open_file(path) as file:
        if has_suffix(path, [".npy"]):
            return np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))
        from scipy.io import loadmat, whosmat

        shapes = {name: shape for name, shape, _ in whosmat(file) if math.prod(shape) > 9}
        if len(shapes) != 1:
            raise InputError(
                f"{path} must hold one depth map, but holds {sorted(shapes) or 'none'}"
            )
        ((name, shape),) = shapes.items()
        if _is_too_large(shape):
            raise decoding.too_large(path)
        # MATLAB stores doubles that are whole numbers in the narrowest type that holds them.
        return np.asarray(loadmat(file, mat_dtype=True, variable_names=[name])[name])


def _checked_array(values: Values, name: object) -> Values:
    if _is_too_large(values.shape):
        raise decoding.too_large(name)
    if values.dtype.kind not in "uif" or values.size == 0:
        raise InputError(f"{name} must hold numbers, not {values.size} of {values.dtype}")
    if values.ndim == 3 and 1 in (values.shape[0], values.shape[2]):
        values = values[0] if values.shape[0] == 1 else values[..., 0]
    if values.ndim < 2 or values.shape[2:] not in ((), (3,)):
        raise InputError(f"{name} must have shape (H, W), not {values.shape}")
    return values


def read_raw_depth(source: DepthSource) -> Values:
    """(H, W) values as stored, at full precision."""
    name = source if isinstance(source, Path) else "depth"
    if isinstance(source, np.ndarray):
        values = _checked_array(source, name)
    elif isinstance(source, Image.Image):
        with decoder_errors(name):
            values = decoding.stored_in(source).values
    elif has_suffix(source, ARRAY_SUFFIXES):
        values = _checked_array(_read_array(source), name)
    else:
        values = decoding.read_stored(source, are_measurements=True).values
    return one_channel(values, name, "depth map")


def read_map_header(path: Path) -> Header:
    """Of a picture or an array."""
    if not has_suffix(path, ARRAY_SUFFIXES):
        return decoding.read_header(path)
    height, width = read_raw_depth(path).shape
    return Header((height, width))


def lies_within_unit_range(raw: Values) -> bool:
    """Floats in [0, 1] are seldom metres. Depth networks give them, with either polarity."""
    return raw.dtype.kind == "f" and not (raw[holes.measured(raw)] > 1).any()


def scale_depth(raw: Values, near: str) -> Depth:
    """Bring stored values, in which near is "bright" or "dark", to the library's convention.

    An 8-bit map is value / 255. Any other is stretched to [0, 1] over its valid pixels.
    """
    if raw.dtype == np.uint8:
        levels = np.asarray(raw, np.uint8)
        if near == "bright":
            return Depth(np.divide(levels, 255, dtype=np.float32), np.ones(raw.shape, bool))
        valid = holes.measured_with_near_dark(levels)
        return Depth(np.divide(holes.filled(~levels, valid), 255, dtype=np.float32), valid)

    # In nearness that is stretched already, as `estimate_depth` gives it, 0 is the furthest point.
    is_stretched = near == "bright" and raw.dtype.kind == "f" and raw.max() == 1
    if not (valid := holes.measured(raw, zero_is_hole=not is_stretched)).any():
        return Depth(np.zeros(raw.shape, np.float32), valid)
    values, exact = holes.filled(raw, valid), np.promote_types(raw.dtype, np.float32)
    low, high = values.min().astype(exact), values.max().astype(exact)
    from_far = values - low if near == "bright" else high - values
    from_far /= high - low or 1
    return Depth(from_far.astype(np.float32, copy=False), valid)
