"""Scoring weights on a dataset, exactly as predicting to files and scoring those would."""

from pathlib import Path

from fastsod.data import images
from fastsod.data.dataset import Dataset, Sample
from fastsod.inference.files import predict_in_batches
from fastsod.inference.predictor import Predictor, Prepared
from fastsod.metrics import SaliencyMetrics
from fastsod.progress import progress
from fastsod.threads import map_in_threads


def score_dataset(predictor: Predictor, dataset: Dataset) -> SaliencyMetrics:
    """The scores on a dataset that has masks, and depth if the network reads it."""

    def prepare(sample: Sample) -> tuple[Path, Prepared]:
        assert sample.mask is not None
        return sample.mask, predictor.prepare(sample.image, sample.depth, sample.depth_reader)

    metrics = SaliencyMetrics()
    prepared = progress(map_in_threads(prepare, dataset.samples), "Scoring", len(dataset.samples))
    for mask, saliency in predict_in_batches(predictor, prepared):
        metrics.update(saliency, images.read_mask(mask))
    return metrics
