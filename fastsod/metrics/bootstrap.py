"""Whether one method's lead over another is more than the luck of the images, and of training."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fastsod.metrics.combined import Metrics, Runs
from fastsod.support.errors import InputError

RESAMPLES = 2000
FEWEST_IMAGES = 10  # Below this, resampling says little about the images not drawn.
WEIGHTS_AT_ONCE = 2**21


class Lead(NamedTuple):
    """How much better `method` is than `rival`, with a 95% interval."""

    method: str
    rival: str
    lead: float
    low: float
    high: float


def _margin_of_training(pair: tuple[Metrics, Metrics], key: str) -> float:
    """Half of Welch's 95% interval over the runs. One run is taken to vary like its rival's."""
    spreads = [
        (item.deviations()[key] ** 2, len(item.runs)) for item in pair if isinstance(item, Runs)
    ]
    if not any(variance for variance, _ in spreads):
        return 0
    from scipy.special import stdtrit

    if len(spreads) == 1:
        ((variance, count),) = spreads
        total, freedom = variance / count + variance, float(count - 1)
    else:
        total = sum(variance / count for variance, count in spreads)
        freedom = total**2 / sum(
            (variance / count) ** 2 / (count - 1) for variance, count in spreads
        )
    return float(stdtrit(freedom, 0.975)) * math.sqrt(total)


def leads(
    methods: Mapping[str, Metrics], subject: str | None = None, resamples: int = RESAMPLES
) -> dict[str, list[Lead]]:
    """For each score, the lead of `subject`, or of the best, over each other method, nearest first.

    All must have kept their scores for the same images, in the same order. Each resample draws
    images with replacement, the same for every method, and scores them as a dataset. For
    `Runs`, the spread between the runs widens that interval.
    """
    first = next(iter(methods.values()))
    counted = first.counted()
    if not all(np.array_equal(metrics.counted(), counted) for metrics in methods.values()):
        raise InputError("a paired interval needs the same images for every method")
    images, random = np.flatnonzero(counted), np.random.default_rng(0)
    if len(images) < FEWEST_IMAGES:
        raise InputError(f"an interval needs {FEWEST_IMAGES} images, but there are {len(images)}")
    chunks = []
    for start in range(0, resamples, most := max(1, WEIGHTS_AT_ONCE // len(counted))):
        draws = random.choice(images, (min(most, resamples - start), len(images)))
        weights = np.array([np.bincount(row, minlength=len(counted)) for row in draws]) / len(
            images
        )
        chunks.append({name: metrics.reweighted(weights) for name, metrics in methods.items()})

    actual = {name: metrics.compute() for name, metrics in methods.items()}
    found: dict[str, list[Lead]] = {}
    for key, score in first.scores.items():
        sign = -1 if score.lower_is_better else 1
        merit = {name: sign * actual[name][key] for name in methods}
        drawn = {name: sign * np.hstack([chunk[name][key] for chunk in chunks]) for name in methods}
        ranked = sorted(methods, key=merit.__getitem__, reverse=True)
        own = subject or ranked[0]
        found[key] = []
        for rival in (name for name in ranked if name != own):
            lead = merit[own] - merit[rival]
            low, high = np.quantile(drawn[own] - drawn[rival], [0.025, 0.975]).tolist()
            if margin := _margin_of_training((methods[own], methods[rival]), key):
                low, high = (
                    lead - math.hypot(lead - low, margin),
                    lead + math.hypot(high - lead, margin),
                )
            found[key].append(Lead(own, rival, lead, low, high))
    return found
