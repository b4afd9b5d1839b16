"""The pixels of a depth map that hold no measurement."""

import numpy as np
from numpy.typing import NDArray

from fastsod.data.decoding import Values

# What sensors and converters write for "no reading", beside 0, NaN and negative numbers.
MARKERS = (65535, 65504, 32767, 9999, 99999, 65.535)
IMPOSSIBLE = 1e9  # in any unit of length
FEW = 0.02  # of the pixels
# A marker is a hole if the gap to the other values is this many times their range. A map that is
# stretched to sixteen bits also ends at 65535, but has values all the way there.
GAP_OF_FEW, GAP_OF_MANY = 0.5, 4
OUTLIER_RATIO = 10  # to the largest of the other values, from which few pixels need be no marker

NOISE_LEVEL = 4  # JPEG lifts a hole's zeros up to here.
CLIFF_LEVEL = 32  # Within two pixels of level 0, this is a step and not a slope.
CLIFF_SHARE = 0.8  # of a hole's rim


def _is_apart(extreme: float, values: Values) -> bool:
    rest = values[values != extreme]
    if rest.size == 0:
        return False
    low, high, are_few = float(rest.min()), float(rest.max()), rest.size >= (1 - FEW) * values.size
    gap = max(extreme - high, low - extreme)
    if are_few:
        return gap > GAP_OF_FEW * (high - low)
    return gap > GAP_OF_MANY * (high - low) > 0 or extreme < 0 < low


def measured(raw: Values, zero_is_hole: bool = True) -> NDArray[np.bool_]:
    """Where a 16-bit or float map has a reading."""
    valid = np.isfinite(raw) & (raw != 0) if zero_is_hole else np.isfinite(raw)
    if raw.itemsize > 2:
        valid &= (raw > -IMPOSSIBLE) & (raw < IMPOSSIBLE)
    for _ in MARKERS:
        if (values := raw.ravel() if valid.all() else raw[valid]).size == 0:
            return valid
        low, high = float(values.min()), float(values.max())
        suspects = [low] * (low < 0) + [high] * bool(np.isclose(high, MARKERS, rtol=1e-6).any())
        if not (markers := [value for value in suspects if _is_apart(value, values)]):
            break
        valid &= raw != markers[0]
    if low >= 0 and high > OUTLIER_RATIO * low:
        # An outlier is beyond a gap. The distant end of a corridor is not.
        ordinary = np.quantile(values[:: 1 + values.size // 10_000], 1 - FEW, method="lower")
        tail = np.unique(values[values >= ordinary]).astype(np.float64)
        if (jumps := np.flatnonzero(tail[1:] > OUTLIER_RATIO * tail[:-1])).size and ordinary > 0:
            valid &= raw <= tail[jumps[0]]
    return valid


def measured_with_near_dark(levels: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Where an 8-bit map has a reading.

    With near dark, 0 is both a sensor's hole and the nearest point of a stretched map. Depth slopes
    down to a nearest point, whereas a hole has a cliff all round.
    """
    valid = np.ones(levels.shape, bool)
    if levels.min() > 0:
        return valid
    from scipy import ndimage

    low = levels <= NOISE_LEVEL
    rows, columns = (np.flatnonzero(low.any(axis=axis)) for axis in (1, 0))
    box = tuple(slice(max(0, found[0] - 2), found[-1] + 3) for found in (rows, columns))
    levels, low = levels[box], low[box]
    patches, count = ndimage.label(low)

    def count_by_patch(where: NDArray[np.bool_]) -> NDArray[np.intp]:
        return np.bincount(patches[where], minlength=count + 1)

    rim = low & ndimage.binary_dilation(~low)
    cliffs = count_by_patch(rim & (ndimage.maximum_filter(levels, 5) >= CLIFF_LEVEL))
    is_hole = (cliffs > 0) & (cliffs >= CLIFF_SHARE * count_by_patch(rim))
    is_hole &= 2 * count_by_patch(levels == 0) >= count_by_patch(low)
    valid[box] = ~is_hole[patches]
    return valid


def filled(values: Values, valid: NDArray[np.bool_]) -> Values:
    """Each hole takes the value of its closest valid pixel. There must be one."""
    if valid.all():
        return values
    from scipy.ndimage import distance_transform_edt

    closest = distance_transform_edt(~valid, return_distances=False, return_indices=True)
    return np.asarray(values[tuple(closest)])
