"""The training losses. Each takes a network's maps, finest first, and full-size targets."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

LEVEL_WEIGHTS = (1.0, 0.8, 0.8, 0.5, 0.5)
VARIANCE_FLOOR = 1e-6


def shrink_to(target: Tensor, output: Tensor) -> Tensor:
    """`target` at the size of `output`, by taking the pixel nearest each cell's centre."""
    if target.shape[2:] == output.shape[2:]:
        return target
    return F.interpolate(target.float(), output.shape[2:], mode="nearest-exact").to(target.dtype)


def _weighted_sum(losses: Sequence[Tensor]) -> Tensor:
    return torch.stack([w * loss for w, loss in zip(LEVEL_WEIGHTS, losses, strict=False)]).sum()


def saliency_loss(logits: Sequence[Tensor], mask: Tensor, iou_weight: float = 0) -> Tensor:
    """Binary cross-entropy with deep supervision, and perhaps one minus each image's soft IoU."""
    losses = []
    for level in (level.to(mask.dtype) for level in logits):
        truth = shrink_to(mask, level)
        loss = F.binary_cross_entropy_with_logits(level, truth)
        if iou_weight:
            saliency = level.sigmoid()
            both, total = (saliency * truth).sum(dim=(2, 3)), (saliency + truth).sum(dim=(2, 3))
            iou = (both + 1) / (total - both + 1)
            loss = loss + iou_weight * (1 - iou).sum() / max(len(mask), 1)
        losses.append(loss)
    return _weighted_sum(losses)


def _z_scores(depth: Tensor, valid: Tensor) -> Tensor:
    """Each image standardised over its valid pixels, and zero elsewhere."""
    count = valid.sum(dim=(2, 3), keepdim=True).clamp_min(1)
    mean = torch.where(valid, depth, 0).sum(dim=(2, 3), keepdim=True) / count
    centred = torch.where(valid, depth - mean, 0)
    variance = centred.square().sum(dim=(2, 3), keepdim=True) / count
    return centred * (variance + VARIANCE_FLOOR).rsqrt()


def normalised_l2_loss(depths: Sequence[Tensor], target: Tensor, valid: Tensor) -> Tensor:
    """The squared error of standardised depth, with deep supervision: blind to scale and shift."""
    losses = []
    for level in depths:
        known = shrink_to(valid, level)
        error = _z_scores(level.to(target.dtype), known) - _z_scores(
            shrink_to(target, level), known
        )
        losses.append(error.square().sum() / known.sum().clamp_min(1))
    return _weighted_sum(losses)
