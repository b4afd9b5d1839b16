"""Feeding a predictor many pictures: decoded in threads, and run in batches."""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from fastsod.data.dataset import Sample
from fastsod.inference.predictor import Predictor, Prepared
from fastsod.inference.renderings import Prediction
from fastsod.support.threads import map_in_threads

Tag = TypeVar("Tag")
Item = TypeVar("Item")
Result = TypeVar("Result")

BATCH_SIZE = 8
MOST_LIGHT_PARAMETERS = 15_000_000


def batch_size(predictor: Predictor) -> int:
    """A CPU is best served by maps that stay in its cache, once they outweigh Python's share."""
    is_large = predictor.parameter_count > MOST_LIGHT_PARAMETERS
    return 1 if is_large and predictor.placement.device.type == "cpu" else BATCH_SIZE


def _batches(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    remaining = iter(items)
    while batch := list(itertools.islice(remaining, size)):
        yield batch


def suits_a_batch_a_core(predictor: Predictor, count: int) -> bool:
    """Sharing a light network's short layers, cores would keep waiting for one that is decoding."""
    is_light = predictor.placement.device.type == "cpu" and batch_size(predictor) > 1
    return is_light and count >= BATCH_SIZE * torch.get_num_threads()


def a_batch_a_core(
    work: Callable[[Sequence[Item]], list[Result]], items: Iterable[Item]
) -> Iterator[Result]:
    """Results in order, from whole batches that each stay in one thread."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # New threads inherit it.
    try:
        for results in map_in_threads(work, _batches(items, BATCH_SIZE), threads, threads):
            yield from results
    finally:
        torch.set_num_threads(threads)


def predict_in_batches(
    predictor: Predictor,
    prepared: Iterable[tuple[Tag, Prepared]],
    outputs: Collection[str] = ("saliency",),
    most: int = BATCH_SIZE,
) -> Iterator[tuple[Tag, Prediction]]:
    """Each input's prediction, with whatever came with it."""
    for batch in _batches(prepared, min(most, batch_size(predictor))):
        tags, inputs = zip(*batch, strict=True)
        yield from zip(tags, predictor.predict(inputs, outputs), strict=True)


def predict_samples(
    predictor: Predictor, samples: Sequence[Sample]
) -> Iterator[NDArray[np.float32]]:
    def prepare(sample: Sample) -> tuple[None, Prepared]:
        return None, predictor.prepare(sample.image, sample.depth, sample.reading)

    for _, prediction in predict_in_batches(predictor, map_in_threads(prepare, samples)):
        yield prediction.saliency()
