"""The training losses. Each takes a network's maps, finest first, and full-size targets."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from fastsod.ops.layers.resize import resize_by_gathering

LEVEL_WEIGHTS = (1.0, 0.8, 0.8, 0.5)  # The last holds for all coarser levels too.
BOUNDARY_WINDOW = 31  # pixels
BOUNDARY_EMPHASIS = 5
VARIANCE_FLOOR = 1e-6

MaskLoss = Callable[[Tensor, Tensor], Tensor]  # of (B, 1, H, W) logits and their mask


def shrink_to(target: Tensor, output: Tensor) -> Tensor:
    """`target` at the size of `output`, by taking the pixel nearest each cell's centre."""
    if target.shape[2:] == output.shape[2:]:
        return target
    return F.interpolate(target.float(), output.shape[2:], mode="nearest-exact").to(target.dtype)


def _weighted_sum(losses: Sequence[Tensor]) -> Tensor:
    weights = (*LEVEL_WEIGHTS, *LEVEL_WEIGHTS[-1:] * len(losses))
    return torch.stack([w * loss for w, loss in zip(weights, losses, strict=False)]).sum()


def _iou_loss(logits: Tensor, mask: Tensor, weights: Tensor | None = None) -> Tensor:
    """One minus the soft IoU, summed over the images."""
    saliency = logits.sigmoid()
    both, total = (
        (part if weights is None else part * weights).sum(dim=(2, 3))
        for part in (saliency * mask, saliency + mask)
    )
    return (1 - (both + 1) / (total - both + 1)).sum()


def _window_mean(maps: Tensor) -> Tensor:
    """`avg_pool2d` with zero padding, by running sums: it would read 961 pixels for each."""
    reach = BOUNDARY_WINDOW // 2
    for _ in ("rows", "columns"):
        sums = F.pad(maps, (reach + 1, reach)).cumsum(dim=3)
        maps = (sums[..., BOUNDARY_WINDOW:] - sums[..., :-BOUNDARY_WINDOW]).mT
    return maps.contiguous() / BOUNDARY_WINDOW**2


def structure_loss(logits: Sequence[Tensor], mask: Tensor) -> Tensor:
    """Cross-entropy and IoU, with more weight on pixels that differ from their surroundings.

    From Wei et al., 2020, "F³Net". Every level is enlarged to the mask's size.
    """
    weights = 1 + BOUNDARY_EMPHASIS * (_window_mean(mask) - mask).abs()
    shares = weights / weights.sum(dim=(2, 3), keepdim=True)

    def of_level(level: Tensor, mask: Tensor) -> Tensor:
        entropy = F.binary_cross_entropy_with_logits(level, mask, shares, reduction="sum")
        return (entropy + _iou_loss(level, mask, weights)) / max(len(mask), 1)

    return at_mask_size(of_level, logits, mask)


def at_mask_size(loss: MaskLoss, logits: Sequence[Tensor], mask: Tensor) -> Tensor:
    """`loss` with deep supervision, each level enlarged to the mask's size."""
    levels = (level.to(mask.dtype) for level in logits)
    size = list(mask.shape[2:])
    # On a CPU too, the gradient of torch's own enlarging takes several times as long.
    enlarged = (
        level if list(level.shape[2:]) == size else resize_by_gathering(level, size, False)
        for level in levels
    )
    return _weighted_sum([loss(level, mask) for level in enlarged])


def saliency_loss(
    logits: Sequence[Tensor], mask: Tensor, iou_weight: float = 0, with_entropy: bool = True
) -> Tensor:
    """Binary cross-entropy with deep supervision, and perhaps one minus each image's soft IoU.

    The mask is shrunk to each level's size, as in the papers.
    """
    losses = []
    for level in (level.to(mask.dtype) for level in logits):
        truth = shrink_to(mask, level)
        loss = F.binary_cross_entropy_with_logits(level, truth) if with_entropy else 0
        if iou_weight:
            loss = loss + iou_weight * _iou_loss(level, truth) / max(len(mask), 1)
        losses.append(torch.as_tensor(loss))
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
