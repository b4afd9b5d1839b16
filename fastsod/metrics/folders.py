"""Scoring a folder of saliency maps against a folder of masks."""

from pathlib import Path

from fastsod.data import images
from fastsod.data.pairing import find_partners, list_files
from fastsod.errors import InputError
from fastsod.metrics.accumulator import SaliencyMetrics
from fastsod.progress import progress
from fastsod.threads import map_in_threads


def _score_pair(paths: tuple[Path, Path]) -> SaliencyMetrics:
    pred, mask = images.read_saliency(paths[0]), images.read_mask(paths[1])
    images.check_same_orientation(pred.shape, paths[0], mask.shape, paths[1])
    metrics = SaliencyMetrics()
    try:
        metrics.update(pred, mask)
    except InputError as error:
        raise InputError(f"cannot score against {paths[1]}: {error}") from error
    return metrics


def score_folder(pred_folder: str | Path, mask_folder: str | Path) -> SaliencyMetrics:
    """Score the map of every mask, matched by name. A mask without a map is an error."""
    masks = list_files(Path(mask_folder))
    preds = find_partners(masks, list_files(Path(pred_folder)), "prediction")
    metrics = SaliencyMetrics()
    scored = map_in_threads(_score_pair, zip(preds, masks, strict=True))
    for image_metrics in progress(scored, "Scoring", len(masks)):
        metrics.merge(image_metrics)
    return metrics
