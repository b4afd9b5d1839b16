"""Which samples a training step sees. It follows from the seed and the step alone."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from fastsod.data.dataset import Sample
from fastsod.support.errors import InputError

LARGEST_DEPTH_ONLY_SHARE = 0.2  # of a batch that also has masks: saliency is the aim


@lru_cache(8)
def _shuffle(count: int, *seed: int) -> NDArray[np.int64]:
    return np.random.default_rng(seed).permutation(count)


class SampleOrder:
    """Shuffles anew for each pass, and mixes depth-only samples into every batch alike."""

    def __init__(self, samples: Sequence[Sample], batch_size: int, seed: Sequence[int]) -> None:
        self.seed = tuple(seed)
        self.masked = [sample for sample in samples if sample.has_saliency]
        self.depth_only = [sample for sample in samples if not sample.has_saliency]
        self.depth_only_count = batch_size if self.depth_only else 0
        if self.masked and self.depth_only:
            if batch_size < 2:
                raise InputError(
                    "mixing masks with depth-only data needs a --batch-size of 2 or more"
                )
            share = min(len(self.depth_only) / len(samples), LARGEST_DEPTH_ONLY_SHARE)
            self.depth_only_count = max(1, int(share * batch_size))
        self.masked_count = batch_size - self.depth_only_count

    @property
    def steps_a_pass(self) -> float:
        """Over the samples with masks, if there are any."""
        return len(self.masked or self.depth_only) / (self.masked_count or self.depth_only_count)

    def _take(self, pool: Sequence[Sample], count: int, step: int, stream: int) -> list[Sample]:
        places = (divmod(place, len(pool)) for place in range((step - 1) * count, step * count))
        return [pool[_shuffle(len(pool), *self.seed, stream, turn)[at]] for turn, at in places]

    def __call__(self, step: int) -> list[Sample]:
        """The batch of a step, counted from 1: mask only, then both labels, then depth only."""
        masked = self._take(self.masked, self.masked_count, step, stream=1)
        masked.sort(key=lambda sample: sample.depth is not None)
        return masked + self._take(self.depth_only, self.depth_only_count, step, stream=2)
