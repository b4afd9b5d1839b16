"""Feeding a predictor many pictures.

Each worker takes a picture all the way, from decoding to its result, so that no core waits for
another. Only when there are fewer pictures than threads do several share one.
"""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from fastsod.data.dataset import Sample
from fastsod.inference.engine import RESIDENT, Prepared
from fastsod.inference.predictor import Predictor
from fastsod.inference.renderings import Prediction
from fastsod.inference.stand_in_depth import StandIn, zeros
from fastsod.support.aliases import Array
from fastsod.support.threads import map_in_threads

PIXELS_IN_FLIGHT = 120_000_000


def predict_each[Item, Result](
    predictor: Predictor,
    items: Iterable[Item],
    prepare: Callable[[Item], Prepared | None],
    finish: Callable[[Item, Prediction], Result],
    *,
    count: int,
    most_pixels: int = 1,
    outputs: Collection[str] = ("saliency",),
) -> Iterator[Result]:
    """Results in order, but for the items that `prepare` gives None for.

    Args:
        count: about how many items there are, or 0 if that is unknown.
        most_pixels: of any one, which limits how many are in memory.
    """
    engine, fitting = predictor.engine, max(1, PIXELS_IN_FLIGHT // most_pixels)
    size = min(engine.batch_size, fitting)
    batch_count = -(-min(count or fitting, fitting) // size)
    workers = min(predictor.threads, engine.most_workers, batch_count)

    def work(batch: Sequence[Item]) -> list[Result]:
        ready = [(item, prepared) for item in batch if (prepared := prepare(item)) is not None]
        inputs = [prepared for _, prepared in ready]
        predictions = predictor.predict(inputs, outputs, predictor.threads // workers)
        return [finish(item, own) for (item, _), own in zip(ready, predictions, strict=True)]

    ahead = min(4 * workers, fitting // size)
    return itertools.chain.from_iterable(
        map_in_threads(work, itertools.batched(items, size), ahead, workers)
    )


def prepare_sample(
    predictor: Predictor, sample: Sample, stand_in: StandIn | None = None
) -> Prepared:
    """A network that reads depth gets the `stand_in`'s, or the sample's, or else zeros."""
    if not predictor.facts.reads_depth:
        return predictor.prepare(sample.image)
    if stand_in is None and sample.depth is not None:
        return predictor.prepare(sample.image, sample.depth, sample.reading)
    depth = (stand_in or zeros)(sample.image, predictor.facts.image_size)
    return predictor.prepare_photo(sample.image)._replace(depth=predictor.shrink(depth))


def predict_samples(
    predictor: Predictor, samples: Sequence[Sample], stand_in: StandIn | None = None
) -> Iterator[Array]:
    """Maps to be scored: arrays, or tensors on the GPU that made them."""
    return predict_each(
        predictor,
        samples,
        lambda sample: prepare_sample(predictor, sample, stand_in),
        lambda _, prediction: prediction.saliency_to_score(),
        count=len(samples),
        outputs=("saliency", RESIDENT),
    )
