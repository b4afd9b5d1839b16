"""Scoring a folder of saliency maps against a folder of masks."""

from pathlib import Path

from fastsod.data import images, splits
from fastsod.data.dataset import check_headers
from fastsod.data.layout import locate
from fastsod.data.pairing import find_partners, list_files
from fastsod.errors import InputError, raise_problems
from fastsod.metrics.accumulator import SaliencyMetrics
from fastsod.progress import progress
from fastsod.threads import map_in_threads


def _score_pair(paths: tuple[Path, Path]) -> SaliencyMetrics:
    pred, (mask, kind) = images.read_saliency(paths[0]), images.read_mask_and_kind(paths[1])
    metrics = SaliencyMetrics()
    metrics.grey_masks = int(kind == images.GREY_LEVELS)
    try:
        metrics.update(pred, mask)
    except InputError as error:
        raise InputError(f"cannot score against {paths[1]}: {error}") from error
    return metrics


def score_folder(
    pred_folder: str | Path, mask_folder: str | Path, split: str = "auto"
) -> SaliencyMetrics:
    """Score the map of every mask, matched by name. A mask without a map is an error."""
    _, folders, names = locate(Path(mask_folder), "mask", split)
    problems: list[str] = []
    masks = splits.select(list_files(folders["mask"]), names, problems)
    preds = find_partners(masks, list_files(Path(pred_folder)), "prediction")
    for mask, pred in zip(masks, preds, strict=True):
        check_headers(mask, pred, problems=problems)
    raise_problems(problems)
    metrics = SaliencyMetrics()
    scored = map_in_threads(_score_pair, zip(preds, masks, strict=True))
    for image_metrics in progress(scored, "Scoring", len(masks)):
        metrics.merge(image_metrics)
    return metrics
