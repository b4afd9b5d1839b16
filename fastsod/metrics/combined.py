"""Scores that are put together from others: over several runs, and over some of the images."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from fastsod.metrics.scores import Score, Values


class Metrics(Protocol):
    """What tables and intervals need of one method's scores on one dataset."""

    @property
    def scores(self) -> Mapping[str, Score]: ...

    def compute(self) -> dict[str, float]: ...

    def counted(self) -> NDArray[np.bool_]: ...

    def per_image(self) -> dict[str, Values]: ...

    def reweighted(self, weights: Values) -> dict[str, Values]: ...


def mean_by_name(records: Sequence[Mapping[str, Values | float]]) -> dict[str, Values]:
    return {name: np.mean([record[name] for record in records], axis=0) for name in records[0]}


class Runs:
    """The mean of several runs of one method. Each run is scored by itself first."""

    def __init__(self, runs: Sequence[Metrics]) -> None:
        self.runs, self.scores, self.counted = runs, runs[0].scores, runs[0].counted
        self._each = [run.compute() for run in runs]

    def compute(self) -> dict[str, float]:
        means = {name: float(value) for name, value in mean_by_name(self._each).items()}
        return means | {"count": self._each[0]["count"]}

    def deviations(self) -> dict[str, float]:
        """The sample standard deviation over the runs."""
        return {key: float(np.std([own[key] for own in self._each], ddof=1)) for key in self.scores}

    def per_image(self) -> dict[str, Values]:
        return mean_by_name([run.per_image() for run in self.runs])

    def reweighted(self, weights: Values) -> dict[str, Values]:
        return mean_by_name([run.reweighted(weights) for run in self.runs])


class Subset:
    """The chosen images of metrics that have kept each image's scores."""

    def __init__(self, whole: Metrics, is_chosen: NDArray[np.bool_]) -> None:
        self._counted, self.scores = is_chosen & whole.counted(), whole.scores
        self.per_image, self.reweighted = whole.per_image, whole.reweighted

    def counted(self) -> NDArray[np.bool_]:
        return self._counted

    def compute(self) -> dict[str, float]:
        count = int(self._counted.sum())
        means = self.reweighted(self._counted[None] / count)
        return {name: float(value[0]) for name, value in means.items()} | {"count": count}
