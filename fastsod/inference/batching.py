"""Feeding a predictor many pictures: decoded in threads, and run in batches."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from fastsod.data.dataset import Sample
from fastsod.inference.predictor import Predictor, Prepared
from fastsod.threads import map_in_threads

Tag = TypeVar("Tag")

BATCH_SIZE = 8


def predict_in_batches(
    predictor: Predictor, prepared: Iterable[tuple[Tag, Prepared]]
) -> Iterator[tuple[Tag, NDArray[np.float32]]]:
    """Each input's saliency map, with whatever came with it."""
    remaining = iter(prepared)
    while batch := list(itertools.islice(remaining, BATCH_SIZE)):
        tags, inputs = zip(*batch, strict=True)
        yield from zip(tags, predictor.predict(inputs), strict=True)


def predict_samples(
    predictor: Predictor, samples: Sequence[Sample]
) -> Iterator[NDArray[np.float32]]:
    def prepare(sample: Sample) -> tuple[None, Prepared]:
        return None, predictor.prepare(sample.image, sample.depth, sample.depth_reader)

    for _, saliency in predict_in_batches(predictor, map_in_threads(prepare, samples)):
        yield saliency
