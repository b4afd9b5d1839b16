"""Feeding a predictor many pictures: decoded in threads, and run in batches."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from fastsod.data.dataset import Sample
from fastsod.inference.predictor import Predictor, Prepared
from fastsod.inference.renderings import Prediction
from fastsod.threads import map_in_threads

Tag = TypeVar("Tag")

BATCH_SIZE = 8


def batch_size(predictor: Predictor) -> int:
    """A CPU is best served by maps that stay in its cache, once they outweigh Python's share."""
    is_large = (
        predictor.placement.device.type == "cpu"
        and predictor.model.config.backbone.startswith("vgg")
    )
    return 1 if is_large else BATCH_SIZE


def predict_in_batches(
    predictor: Predictor,
    prepared: Iterable[tuple[Tag, Prepared]],
    outputs: Collection[str] = ("saliency",),
    most: int = BATCH_SIZE,
) -> Iterator[tuple[Tag, Prediction]]:
    """Each input's prediction, with whatever came with it."""
    remaining = iter(prepared)
    while batch := list(itertools.islice(remaining, min(most, batch_size(predictor)))):
        tags, inputs = zip(*batch, strict=True)
        yield from zip(tags, predictor.predict(inputs, outputs), strict=True)


def predict_samples(
    predictor: Predictor, samples: Sequence[Sample]
) -> Iterator[NDArray[np.float32]]:
    def prepare(sample: Sample) -> tuple[None, Prepared]:
        return None, predictor.prepare(sample.image, sample.depth, sample.depth_reader)

    for _, prediction in predict_in_batches(predictor, map_in_threads(prepare, samples)):
        yield prediction.saliency()
