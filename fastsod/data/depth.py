"""Depth maps, from any of their usual encodings to one: [0, 1], near high, with a validity mask."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fastsod.data import POLARITIES, images
from fastsod.data.pairing import IMAGE_SUFFIXES
from fastsod.errors import InputError, noting, raise_problems

ARRAY_SUFFIXES = (".npy", ".mat")
DEPTH_SUFFIXES = (*IMAGE_SUFFIXES, *ARRAY_SUFFIXES)

# A folder's polarity is decided from each map's contrast between its presumed near and far parts,
# in standard deviations of the map. The mean contrast must be sizeable and significant.
EVIDENCE_MAPS = 64
LEAST_CONTRAST = 0.25
LEAST_SPREAD = 0.4  # assumed between maps, so that two which happen to agree prove little
LEAST_STANDARD_ERRORS = 2


class Depth(NamedTuple):
    nearness: NDArray[np.float32]  # (H, W) in [0, 1]; holes hold their closest valid pixel's value
    valid: NDArray[np.bool_]


def _is_too_large(shape: Sequence[int]) -> bool:
    channels = 3 if tuple(shape[2:]) == (3,) else 1
    return math.prod(shape) > channels * images.MAX_PIXELS


def _read_array(path: Path) -> NDArray[Any]:
    from scipy.io import loadmat, whosmat

    try:
        if path.suffix.lower() == ".npy":
            return np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))
        shapes = {name: shape for name, shape, _ in whosmat(path) if math.prod(shape) > 9}
        if len(shapes) == 1 and not any(map(_is_too_large, shapes.values())):
            return np.asarray(loadmat(path)[next(iter(shapes))])
    except Exception as error:  # SciPy lets zlib's, struct's and its own errors through.
        raise InputError(f"cannot read {path} as a depth array ({error})") from error
    if len(shapes) == 1:
        raise images.too_large(path)
    raise InputError(f"{path} must hold one depth map, but holds {sorted(shapes) or 'none'}")


def read_raw_depth(source: Path | Image.Image | NDArray[Any]) -> NDArray[Any]:
    """(H, W) values as stored, at full precision."""
    name = source if isinstance(source, Path) else "depth"
    if isinstance(source, np.ndarray):
        values = source
    elif isinstance(source, Path) and source.suffix.lower() in ARRAY_SUFFIXES:
        values = _read_array(source)
    else:
        image = images.read_upright(source)
        if images.is_wide(image):
            return np.asarray(image)
        return images.to_grey(
            image.convert("RGB") if image.mode != "L" else image, name, "depth map"
        )

    if _is_too_large(values.shape):
        raise images.too_large(name)
    if values.dtype.kind not in "uif" or values.size == 0:
        raise InputError(f"{name} must hold numbers, not {values.size} of {values.dtype}")
    if values.ndim == 3 and values.shape[0] == 1:
        values = values[0]
    if values.ndim == 3 and values.shape[2] in (1, 3):
        if not np.array_equal(
            values, np.broadcast_to(values[..., :1], values.shape), equal_nan=True
        ):
            raise InputError(
                f"{name} has unequal channels (colour-mapped or HHA?); it must be grey"
            )
        values = values[..., 0]
    if values.ndim != 2:
        raise InputError(f"{name} must have shape (H, W), not {values.shape}")
    return values


def read_depth_size(path: Path) -> images.Size:
    if path.suffix.lower() not in ARRAY_SUFFIXES:
        return images.read_size(path)
    height, width = read_raw_depth(path).shape
    return height, width


def check_polarity(near: str) -> None:
    if near not in POLARITIES:
        raise InputError(f"unknown depth polarity {near!r}; choose from {', '.join(POLARITIES)}")


def _undecided(subject: object) -> InputError:
    return InputError(
        f"cannot tell whether near is bright or dark in {subject}; "
        "pass --depth-near bright or dark (depth_near= in Python)"
    )


def normalise_depth(raw: NDArray[Any], near: str) -> Depth:
    """Bring stored values to the library's convention.

    An 8-bit map is value/255 and needs its polarity. Any other is a distance unless `near` is
    "bright"; its zeros and non-finite values are holes, and the rest is stretched to [0, 1].
    """
    if raw.dtype == np.uint8:
        if near == "auto":
            raise _undecided("one 8-bit depth map")
        nearness = np.divide(raw if near == "bright" else ~raw, 255, dtype=np.float32)
        return Depth(nearness, np.ones(raw.shape, bool))

    values: NDArray[Any] = raw.astype(np.float32 if raw.itemsize <= 2 else np.float64)
    valid = np.isfinite(values) & (values != 0)
    if not valid.any():
        return Depth(np.zeros(raw.shape, np.float32), valid)
    if not valid.all():
        from scipy.ndimage import distance_transform_edt

        closest = distance_transform_edt(~valid, return_distances=False, return_indices=True)
        values = values[tuple(closest)]
    from_far = values - values.min() if near == "bright" else values.max() - values
    return Depth((from_far / (from_far.max() or 1)).astype(np.float32), valid)


def _contrast(raw: NDArray[np.uint8], mask_path: Path | None) -> float | None:
    """How much brighter the salient object is than the rest, or the bottom than the top."""
    side = 96
    values = images.resize(raw, side, "area").astype(np.float32)
    if mask_path is None:
        near, far = values[-side // 3 :], values[: side // 3]
    else:
        mask = images.resize(images.read_mask(mask_path).astype(np.float32), side, "area") > 0.5
        near, far = values[mask], values[~mask]
    if near.size == 0 or far.size == 0 or values.std() == 0:
        return None
    return float((near.mean() - far.mean()) / values.std())


def decide_polarity(depths: Sequence[Path], masks: Sequence[Path | None]) -> str:
    """The polarity of a folder's 8-bit maps, or "auto" if it holds only distances."""
    chosen = range(0, len(depths), -(-len(depths) // EVIDENCE_MAPS))
    evidence, unreadable = [], list[str]()
    for index in chosen:
        with noting(unreadable):  # A bad file is named when its own turn comes.
            if (raw := read_raw_depth(depths[index])).dtype == np.uint8:
                evidence.append(_contrast(raw, masks[index]))
    if len(unreadable) == len(chosen):
        raise_problems(unreadable, most=3)
    if not evidence:
        return "auto"
    contrasts = np.array([contrast for contrast in evidence if contrast is not None])
    if len(contrasts) >= 2:
        standard_error = max(contrasts.std(ddof=1), LEAST_SPREAD) / np.sqrt(len(contrasts))
        if abs(contrasts.mean()) >= max(LEAST_CONTRAST, LEAST_STANDARD_ERRORS * standard_error):
            return "bright" if contrasts.mean() > 0 else "dark"
    raise _undecided(depths[0].parent)


class DepthReader(NamedTuple):
    """Reads one folder's depth maps under one polarity."""

    near: str  # as asked
    eight_bit_near: str  # as asked, or as decided from the folder

    @classmethod
    def for_files(
        cls, near: str, depths: Sequence[Path], masks: Sequence[Path | None] | None = None
    ) -> "DepthReader":
        check_polarity(near)
        if near != "auto":
            return cls(near, near)
        return cls(near, decide_polarity(depths, masks or [None] * len(depths)))

    def __call__(self, source: Path | Image.Image | NDArray[Any]) -> Depth:
        raw = read_raw_depth(source)
        return normalise_depth(raw, self.eight_bit_near if raw.dtype == np.uint8 else self.near)

    def describe(self) -> str:
        if self.eight_bit_near == "auto":
            return "depth read as distance"
        how = "decided from the maps" if self.near == "auto" else "as given"
        return f"near is {self.eight_bit_near} ({how})"
