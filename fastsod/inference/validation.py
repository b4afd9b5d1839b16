"""Scoring weights on a dataset, exactly as predicting to files and scoring those would."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fastsod.data import images
from fastsod.data.dataset import Sample
from fastsod.inference.files import predict_in_batches
from fastsod.inference.predictor import Predictor, Prepared
from fastsod.metrics import SaliencyMetrics
from fastsod.progress import progress
from fastsod.threads import map_in_threads


def score_samples(predictor: Predictor, samples: Sequence[Sample]) -> SaliencyMetrics:
    """The scores on samples that have masks, and depth if the network reads it."""

    def prepare(sample: Sample) -> tuple[NDArray[np.bool_], Prepared]:
        assert sample.mask is not None
        prepared = predictor.prepare(sample.image, sample.depth, sample.depth_reader)
        return images.read_mask(sample.mask), prepared

    metrics = SaliencyMetrics()
    prepared = progress(map_in_threads(prepare, samples), "Scoring", len(samples))
    for mask, saliency in predict_in_batches(predictor, prepared):
        metrics.update(saliency, mask)
    return metrics
