"""The saliency metrics as a torch op. `fastsod.metrics` has the everyday interface."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fastsod.errors import InputError
from fastsod.extensions import cuda_extension
from fastsod.ops import metrics_reference
from fastsod.ops.checks import check_tensor
from fastsod.ops.dispatch import choose_backend, launch
from fastsod.score_rows import COLUMNS, check_pixel_count, score_arrays


def saliency_metrics(
    preds: Sequence[Tensor], masks: Sequence[Tensor], weighted_f: bool = True
) -> Tensor:
    """One float64 row of scores and curves per image, laid out as `fastsod.score_rows` says.

    Args:
        preds: (H, W) uint8 maps on one device; sizes may differ between images.
        masks: a boolean mask of each map's size.
        weighted_f: whether to compute the costliest score. If not, its column is NaN.
    """
    if len(preds) != len(masks) or len(preds) == 0:
        raise InputError(f"preds and masks must pair up, but number {len(preds)} and {len(masks)}")
    for pred, mask in zip(preds, masks, strict=True):
        check_tensor("preds", pred, ("H", "W"), (torch.uint8,), getattr(preds[0], "device", None))
        check_tensor("masks", mask, pred.shape, (torch.bool,), pred.device)
        check_pixel_count(mask.shape)
    backend = choose_backend("metrics", preds[0])
    if backend == "reference":
        return metrics_reference.saliency_metrics(preds, masks, weighted_f)
    rows: Tensor = _score(list(preds), list(masks), weighted_f, backend)
    return rows


@torch.library.custom_op("fastsod::saliency_metrics", mutates_args=())
def _score(preds: list[Tensor], masks: list[Tensor], weighted_f: bool, backend: str) -> Tensor:
    if preds[0].is_cpu:
        arrays = [pred.numpy() for pred in preds], [mask.numpy() for mask in masks]
        return torch.from_numpy(score_arrays(*arrays, weighted_f, backend, torch.get_num_threads()))
    dense = [
        (pred.contiguous(), mask.contiguous()) for pred, mask in zip(preds, masks, strict=True)
    ]
    images = [(pred.data_ptr(), mask.data_ptr(), *mask.shape) for pred, mask in dense]
    scratch = preds[0].new_empty(cuda_extension().metrics_scratch_bytes(images, weighted_f))
    rows = _score_output(preds)
    launch("metrics", backend, rows.device, images, rows, weighted_f, scratch)
    return rows


def _score_output(preds: list[Tensor], *_: Any) -> Tensor:
    return preds[0].new_empty((len(preds), COLUMNS), dtype=torch.float64)


_score.register_fake(_score_output)
