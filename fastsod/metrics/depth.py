"""The scores of monocular depth estimation."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from fastsod.metrics.inputs import resize_bilinear
from fastsod.metrics.scores import Score, Values
from fastsod.support.errors import InputError

Alignment = Literal["none", "median", "scale-shift", "inverse"]
NYU_SIZE, NYU_CROP = (480, 640), np.s_[45:471, 41:601]
BLOCK = 2**13  # pixels that are scored at a time, so that their terms stay in the cache
_ERRORS = {
    **{"rel": "rel", "sq_rel": "sq rel", "rms": "rms", "rms_log": "rms log"},
    **{"log10": "log10", "silog": "SILog"},
}
DEPTH_SCORES = {
    name: Score(heading, name in _ERRORS, (name,), np.asarray)
    for name, heading in (_ERRORS | {f"delta{k}": f"δ{k}" for k in (1, 2, 3)}).items()
}


class _Fit(NamedTuple):
    """An estimate is aligned as scale · (estimate − centre) + shift."""

    centre: float = 0
    scale: float = 1
    shift: float = 0


def _blocks(*vectors: NDArray[Any]) -> Iterator[list[Values]]:
    for start in range(0, len(vectors[0]), BLOCK):
        yield [item[start : start + BLOCK].astype(np.float64, copy=False) for item in vectors]


def _sums(depth: Values, truth: Values) -> list[float]:
    """Over one block's pixels, of each term that a score averages."""
    error, ratio = np.abs(depth - truth), depth / truth
    logs, worse_ratio, relative = np.log(ratio), np.maximum(ratio, truth / depth), error / truth
    scatter = (logs - logs.mean()) ** 2
    terms = (logs, scatter, np.abs(logs), relative, relative * error, error**2)
    within = (float(np.count_nonzero(worse_ratio < 1.25**k)) for k in (1, 2, 3))
    return [truth.size, *(term.sum() for term in terms), *within]


@dataclass(frozen=True)
class DepthProtocol:
    """Pixels count if their truth lies between the two depths, to which estimates are clamped."""

    align: Alignment
    min_depth: float = 1e-3
    max_depth: float = math.inf
    nyu_crop: bool = False

    def __post_init__(self) -> None:
        if self.align not in get_args(Alignment):
            raise InputError(f"align must be one of {', '.join(get_args(Alignment))}")
        if not 0 < self.min_depth < self.max_depth:
            raise InputError("--min-depth must be positive, and less than --max-depth")
        if self.align == "inverse" and self.max_depth == math.inf:
            raise InputError("aligning inverse depth needs a --max-depth")

    def _fit(self, estimate: NDArray[Any], truth: NDArray[Any]) -> _Fit:
        if self.align == "none":
            return _Fit()
        if self.align == "median":
            own, true = (float(np.median(item.astype(np.float64))) for item in (estimate, truth))
            if not own > 0:
                raise InputError("its median is not positive, so it cannot be scaled to the truth")
            return _Fit(scale=true / own)
        centre, sums = float(estimate.mean(dtype=np.float64)), np.zeros(3)
        for values, true_values in _blocks(estimate, truth):
            centred = values - centre
            target = 1 / true_values if self.align == "inverse" else true_values
            sums += (centred * target).sum(), (centred * centred).sum(), target.sum()
        low, high = float(estimate.min()), float(estimate.max())
        is_constant = high - low <= 1e-14 * max(-low, high)  # but for resizing
        return _Fit(centre, 0 if is_constant else sums[0] / sums[1], sums[2] / truth.size)

    def _aligned(self, estimate: Values, fit: _Fit) -> Values:
        depth: Values = fit.scale * (estimate - fit.centre) + fit.shift
        if self.align == "inverse":
            depth = 1 / np.maximum(depth, 1 / self.max_depth)
        return depth.clip(self.min_depth, self.max_depth)

    def score(self, estimate: NDArray[Any], truth: NDArray[Any]) -> Values:
        """An image's `DEPTH_SCORES`, or NaN for each if no pixel counts."""
        if estimate.ndim != 2 or truth.ndim != 2:
            raise InputError(f"depth must have shape (H, W), not {estimate.shape}, {truth.shape}")
        if estimate.shape != truth.shape:
            estimate = resize_bilinear(estimate, (truth.shape[0], truth.shape[1]))
        if self.nyu_crop:
            if truth.shape != NYU_SIZE:
                raise InputError("NYU's crop is for ground truth of 640×480")
            estimate, truth = estimate[NYU_CROP], truth[NYU_CROP]
        valid = (truth > self.min_depth) & (truth < self.max_depth)
        if not valid.any():
            return np.full(len(DEPTH_SCORES), np.nan)
        is_whole = valid.all()
        estimate, truth = (item.ravel() if is_whole else item[valid] for item in (estimate, truth))
        if not np.isfinite(estimate).all():
            raise InputError("the estimate is not finite everywhere that there is ground truth")
        fit = self._fit(estimate, truth)
        sums = [_sums(self._aligned(own, fit), true) for own, true in _blocks(estimate, truth)]
        counts, log_sums, *_ = columns = np.transpose(sums)
        _, mean_log, scatter, absolute_log, rel, sq_rel, square, *within = (
            columns.sum(axis=1) / truth.size
        )
        # The variance within the blocks, and that between them.
        variance = scatter + (counts * (log_sums / counts - mean_log) ** 2).sum() / truth.size
        rms, rms_log, deviation = np.sqrt([square, variance + mean_log**2, variance])
        log10 = absolute_log / math.log(10)
        return np.array([rel, sq_rel, rms, rms_log, log10, 100 * deviation, *within])


class DepthMetrics:
    """Averages the depth scores over the images that have valid pixels."""

    scores = DEPTH_SCORES

    def __init__(self, protocol: DepthProtocol) -> None:
        self.protocol = protocol
        self.rows: list[Values] = []

    def update(self, estimate: NDArray[Any], truth: NDArray[Any]) -> None:
        """Add one image: an (H, W) estimate and its ground truth."""
        self.rows.append(self.protocol.score(estimate, truth))

    def per_image(self) -> dict[str, Values]:
        """Each score for each image, in the order that they came; NaN if no pixel counts."""
        return dict(zip(self.scores, np.reshape(self.rows, (-1, len(self.scores))).T, strict=True))

    def counted(self) -> NDArray[np.bool_]:
        return ~np.isnan(self.per_image()["rel"])

    def reweighted(self, weights: Values) -> dict[str, Values]:
        return {name: weights @ np.nan_to_num(item) for name, item in self.per_image().items()}

    def compute(self) -> dict[str, float]:
        """The mean of each score, and the number of images as `count`."""
        if not (count := int(self.counted().sum())):
            raise InputError("no image has ground truth between --min-depth and --max-depth")
        means = self.reweighted(self.counted() / count)
        return {name: float(value) for name, value in means.items()} | {"count": count}
