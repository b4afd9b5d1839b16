"""Whether near is bright or dark in a folder of depth maps."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastsod.data import holes
from fastsod.data.decoding import Values
from fastsod.data.depth import Depth, lies_within_unit_range, scale_depth
from fastsod.support.errors import InputError

SIDE = 96  # of the grid of pixels that a map is judged by
# The mean contrast between presumed near and far parts must be sizeable and significant.
LEAST_CONTRAST = 0.25
LEAST_SPREAD = 0.4  # assumed between maps, so that two which happen to agree prove little
LEAST_STANDARD_ERRORS = 2
# One map lies against its folder if it would be typical inverted, and is far from typical as it is.
OUTLIER_DEVIATIONS = 3
LEAST_DEVIATION = 0.15
OPPOSITE_SHARE = 0.6
CLEAR_CONTRAST = 0.5
# Where more of a folder's maps than this are mildly opposite, its scenes really vary so much.
MILD_SHARE = 0.03


class Evidence(NamedTuple):
    """One map's contrasts, in its own standard deviations. Positive means that near is bright."""

    is_eight_bit: bool
    is_unit_range: bool
    of_object: float | None  # the salient object against the rest
    of_bottom: float | None  # the bottom third against the top third

    @property
    def contrast(self) -> float | None:
        return self.of_bottom if self.of_object is None else self.of_object


def _on_grid(values: Values) -> Values:
    rows, columns = ((2 * np.arange(SIDE) + 1) * length // (2 * SIDE) for length in values.shape)
    return np.asarray(values[np.ix_(rows, columns)])


def weigh(raw: Values, mask: NDArray[np.bool_] | None) -> Evidence:
    values = _on_grid(raw).astype(np.float64)
    is_eight_bit = raw.dtype == np.uint8
    valid = values != 0 if is_eight_bit else holes.measured(values)

    def contrast(near: NDArray[np.bool_], far: NDArray[np.bool_]) -> float | None:
        # Zeros may be holes, so they count only where the map would say nothing without them.
        for known in (valid, valid | (values == 0))[: 1 + is_eight_bit]:
            if (near & known).any() and (far & known).any() and np.ptp(values[known]) > 0:
                gap = values[near & known].mean() - values[far & known].mean()
                return float(gap / values[known].std())
        return None

    rows = np.asarray(np.indices(values.shape)[0])
    salient = None if mask is None else _on_grid(mask).astype(bool)
    return Evidence(
        is_eight_bit,
        raw.dtype.kind == "f" and not (values[valid] > 1).any(),
        None if salient is None else contrast(salient, ~salient),
        contrast(rows >= SIDE - SIDE // 3, rows < SIDE // 3),
    )


def _verdict(evidence: Iterable[Evidence]) -> str | None:
    contrasts = np.array([item.contrast for item in evidence if item.contrast is not None])
    if len(contrasts) < 2:
        return None
    standard_error = max(contrasts.std(ddof=1), LEAST_SPREAD) / np.sqrt(len(contrasts))
    if abs(contrasts.mean()) < max(LEAST_CONTRAST, LEAST_STANDARD_ERRORS * standard_error):
        return None
    return "bright" if contrasts.mean() > 0 else "dark"


def _undecided(subject: object) -> InputError:
    return InputError(
        f"cannot tell whether near is bright or dark in {subject}; "
        "pass --depth-near bright or dark (depth_near= in Python)"
    )


class Polarity(NamedTuple):
    """How near looks in one folder's maps: "bright", "dark", or "auto" where it is not known."""

    eight_bit: str = "auto"
    deep: str = "auto"  # in 16-bit and float maps
    is_given: bool = False

    @classmethod
    def given(cls, near: str) -> "Polarity":
        return cls(near, near, near != "auto")

    @classmethod
    def decide(cls, evidence: Sequence[Evidence], folder: object) -> "Polarity":
        """The two bit depths are judged apart: a folder may hold distances beside pictures."""
        narrow = [item for item in evidence if item.is_eight_bit]
        deep = [item for item in evidence if not item.is_eight_bit]
        eight_bit_near, deep_near = _verdict(narrow), _verdict(deep)
        if narrow and eight_bit_near is None:
            raise _undecided(folder)
        if deep and deep_near is None:
            if all(item.is_unit_range for item in deep):
                raise _undecided(folder)
            deep_near = "distance"
        return cls(eight_bit_near or "auto", deep_near or "auto")

    def near_in(self, raw: Values, name: object) -> str:
        """Bright or dark. Unless the folder says otherwise, large values are distances."""
        near = self.eight_bit if raw.dtype == np.uint8 else self.deep
        if near == "auto" and (raw.dtype == np.uint8 or lies_within_unit_range(raw)):
            raise _undecided(name)
        return "bright" if near == "bright" else "dark"

    def scale(self, raw: Values, name: object = "one depth map") -> Depth:
        return scale_depth(raw, self.near_in(raw, name))

    def describe(self) -> str:
        if self.is_given:
            return f"near is {self.deep} (as given)"
        readings = {
            "auto": [],
            "bright": ["near is bright, so read as disparity (decided from the maps)"],
            "dark": ["near is dark, so read as distance (decided from the maps)"],
            "distance": ["read as distance (the maps do not show their polarity)"],
        }[self.deep]
        if self.eight_bit != "auto":
            readings = [f"in deeper maps, {reading}" for reading in readings]
            readings.insert(0, f"near is {self.eight_bit} (decided from the maps)")
        return "; ".join(readings)


def against_the_rest(evidence: Sequence[Evidence], polarity: Polarity) -> list[int]:
    """The places of the maps that look inverted beside the others, as they will be read."""
    cues = np.array([(item.of_object, item.of_bottom, item.contrast) for item in evidence], float)
    nears = [polarity.eight_bit if item.is_eight_bit else polarity.deep for item in evidence]
    of_object, of_bottom, contrast = cues.reshape(-1, 3).T * np.where(
        np.array(nears) == "bright", 1, -1
    )
    if len(known := contrast[~np.isnan(contrast)]) < 3:
        return []
    sign, typical = np.sign(np.median(known)), abs(np.median(known))
    deviation = max(1.4826 * np.median(np.abs(sign * known - typical)), LEAST_DEVIATION)
    is_outlier = sign * contrast < min(
        -OPPOSITE_SHARE * typical, typical - OUTLIER_DEVIATIONS * deviation
    )
    if ((sign * contrast < 0) & ~is_outlier).mean() > MILD_SHARE:
        is_outlier &= ~np.isnan(of_object)
    # An object may lie behind its surroundings, as in a doorway, above a floor that is as usual.
    is_outlier &= ~(sign * of_bottom > CLEAR_CONTRAST)
    both_cues_oppose = (sign * of_object < -CLEAR_CONTRAST) & (sign * of_bottom < 0)
    return [int(place) for place in np.flatnonzero(is_outlier | both_cues_oppose)]
