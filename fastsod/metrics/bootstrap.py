"""Whether one method's lead over another is more than the luck of the images drawn."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fastsod.metrics.accumulator import SaliencyMetrics
from fastsod.metrics.depth import DepthMetrics
from fastsod.support.errors import InputError

RESAMPLES = 2000
FEWEST_IMAGES = 10  # Below this, resampling says little about the images not drawn.
WEIGHTS_AT_ONCE = 2**21

Metrics = SaliencyMetrics | DepthMetrics


class Lead(NamedTuple):
    """How much better `method` is than `rival`, with a 95% interval."""

    method: str
    rival: str
    lead: float
    low: float
    high: float


def leads(
    methods: Mapping[str, Metrics], subject: str | None = None, resamples: int = RESAMPLES
) -> dict[str, list[Lead]]:
    """For each score, the lead of `subject`, or of the best, over each other method, nearest first.

    All must have kept their scores for the same images, in the same order. Each resample draws
    images with replacement, the same for every method, and scores them as a dataset.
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

    actual, found = {name: metrics.compute() for name, metrics in methods.items()}, {}
    for key, score in first.scores.items():
        sign = -1 if score.lower_is_better else 1
        merit = {name: sign * actual[name][key] for name in methods}
        drawn = {name: sign * np.hstack([chunk[name][key] for chunk in chunks]) for name in methods}
        ranked = sorted(methods, key=merit.__getitem__, reverse=True)
        own = subject or ranked[0]
        found[key] = [
            Lead(
                own,
                rival,
                merit[own] - merit[rival],
                *np.quantile(drawn[own] - drawn[rival], [0.025, 0.975]).tolist(),
            )
            for rival in ranked
            if rival != own
        ]
    return found
