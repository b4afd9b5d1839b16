"""The scores of monocular depth estimation."""

import math
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from fastsod.metrics.inputs import resize_bilinear
from fastsod.metrics.scores import Score, Values
from fastsod.support.errors import InputError

Alignment = Literal["none", "median", "scale-shift", "inverse"]
NYU_SIZE, NYU_CROP = (480, 640), np.s_[45:471, 41:601]
_ERRORS = {
    **{"rel": "rel", "sq_rel": "sq rel", "rms": "rms", "rms_log": "rms log"},
    **{"log10": "log10", "silog": "SILog"},
}
DEPTH_SCORES = {
    name: Score(heading, name in _ERRORS, (name,), np.asarray)
    for name, heading in (_ERRORS | {f"delta{k}": f"δ{k}" for k in (1, 2, 3)}).items()
}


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

    def _aligned(self, estimate: Values, truth: Values) -> Values:
        if self.align == "none":
            return estimate
        if self.align == "median":
            if not (median := float(np.median(estimate))) > 0:
                raise InputError("its median is not positive, so it cannot be scaled to the truth")
            return estimate * (float(np.median(truth)) / median)
        target = 1 / truth if self.align == "inverse" else truth
        centred = estimate - estimate.mean()
        is_constant = np.ptp(estimate) <= 1e-14 * np.abs(estimate).max()  # but for resizing
        scale = 0 if is_constant else (centred * target).sum() / (centred * centred).sum()
        fitted: Values = scale * centred + target.mean()
        return 1 / np.maximum(fitted, 1 / self.max_depth) if self.align == "inverse" else fitted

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
        estimate, truth = (item[valid].astype(np.float64, copy=False) for item in (estimate, truth))
        if not np.isfinite(estimate).all():
            raise InputError("the estimate is not finite everywhere that there is ground truth")
        depth = self._aligned(estimate, truth).clip(self.min_depth, self.max_depth)
        error, ratio = np.abs(depth - truth), depth / truth
        logs, worse_ratio = np.log(ratio), np.maximum(ratio, truth / depth)
        relative = error / truth
        return np.array(
            [
                *(relative.mean(), (relative * error).mean(), math.sqrt((error**2).mean())),
                *(math.sqrt((logs**2).mean()), np.abs(logs).mean() / math.log(10)),
                100 * logs.std(),
                *(np.count_nonzero(worse_ratio < 1.25**k) / truth.size for k in (1, 2, 3)),
            ]
        )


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
