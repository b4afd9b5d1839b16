"""The saliency metrics as a torch op. `fastsod.metrics` has the everyday interface."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fastsod.native.backend import current_backend
from fastsod.native.extensions import cuda_extension
from fastsod.native.structs import ImagePair
from fastsod.ops.checks import check_tensor
from fastsod.ops.dispatch import REFERENCE, choose_backend, launch
from fastsod.ops.metrics import reference
from fastsod.ops.registry import register
from fastsod.ops.samples import metrics_arguments
from fastsod.ops.trials import TRIALS, Trial, Variant
from fastsod.score_rows import COLUMNS, Protocol, check_pixel_count
from fastsod.support.errors import InputError


def saliency_metrics(
    preds: Tensor | Sequence[Tensor],
    masks: Tensor | Sequence[Tensor],
    weighted_f: bool = True,
    *,
    normalise: bool = True,
    matlab: bool = False,
) -> Tensor:
    """One float64 row of scores and curves per image, laid out as `fastsod.score_rows` says.

    Args:
        preds: uint8 maps on one device: a batch (B, H, W), or a list of maps (H, W) of any sizes.
        masks: a boolean mask of each map's size.
        weighted_f: whether to compute the costliest score. If not, its column is NaN.
        normalise: whether each map is stretched to [0, 1].
        matlab: whether halves, thresholds and ties go as in Fan's MATLAB scripts.
    """
    if len(preds) != len(masks):
        raise InputError(f"preds and masks must pair up, but number {len(preds)} and {len(masks)}")
    axes: tuple[str, ...] = ("H", "W")
    if isinstance(preds, Tensor) and isinstance(masks, Tensor):
        preds, masks, axes = [preds], [masks], ("B", "H", "W")
    if len(preds) == 0:
        return torch.empty((0, COLUMNS), dtype=torch.float64)
    for pred, mask in zip(preds, masks, strict=True):
        check_tensor("preds", pred, axes, (torch.uint8,), getattr(preds[0], "device", None))
        check_tensor("masks", mask, pred.shape, (torch.bool,), pred.device)
        check_pixel_count(mask.shape[-2:])
    if preds[0].numel() == 0:
        return _score_output(list(preds))
    backend = choose_backend("metrics", preds[0])
    protocol = Protocol(weighted_f, normalise, matlab)
    if backend == REFERENCE and current_backend() != REFERENCE and preds[0].is_cuda:
        # The copies cost far less than the reference's two thousand launches an image.
        levels, truths = ([image.cpu() for image in _images(side)] for side in (preds, masks))
        return saliency_metrics(levels, truths, **protocol._asdict()).to(preds[0].device)
    if backend == REFERENCE:
        return reference.saliency_metrics(_images(preds), _images(masks), protocol)
    rows: Tensor = _score_op(list(preds), list(masks), *protocol, backend)
    return rows


def _images(items: Any) -> list[Any]:
    return [image for item in items for image in (item if item.ndim == 3 else [item])]


def image_addresses(preds: list[Tensor], masks: list[Tensor]) -> list[ImagePair]:
    """For dense tensors. A batch is not taken apart."""
    images: list[ImagePair] = []
    for pred, mask in zip(preds, masks, strict=True):
        (height, width), levels, truths = pred.shape[-2:], pred.data_ptr(), mask.data_ptr()
        offsets = range(0, pred.numel(), height * width)
        images += [ImagePair(levels + offset, truths + offset, height, width) for offset in offsets]
    return images


def _score(
    preds: list[Tensor],
    masks: list[Tensor],
    weighted_f: bool,
    normalise: bool,
    matlab: bool,
    backend: str,
) -> Tensor:
    preds, masks = [pred.contiguous() for pred in preds], [mask.contiguous() for mask in masks]
    images, rows = image_addresses(preds, masks), _score_output(preds)
    scratch = []
    if rows.is_cuda:
        scratch = [preds[0].new_empty(cuda_extension().metrics_scratch_bytes(images, weighted_f))]
    launch(
        "metrics",
        backend,
        rows.device,
        images,
        rows,
        Protocol(weighted_f, normalise, matlab),
        *scratch,
    )
    return rows


def _score_output(preds: list[Tensor], *_: object) -> Tensor:
    count = sum(pred.shape[0] if pred.ndim == 3 else 1 for pred in preds)
    return preds[0].new_empty((count, COLUMNS), dtype=torch.float64)


def _trial(_: Variant, generator: torch.Generator) -> Trial:
    protocol = Protocol(True, True, False)
    return Trial(
        metrics_arguments(2, 37, 53, generator),
        lambda preds, masks: [_score([preds], [masks], *protocol, "auto")],
        lambda preds, masks: reference.saliency_metrics(list(preds), list(masks), protocol),
    )


TRIALS["metrics"] = _trial
_score_op = register("saliency_metrics", _score, _score_output)
