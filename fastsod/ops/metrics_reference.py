"""The saliency metrics in plain PyTorch, pixel by pixel in float64."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from fastsod.score_rows import CURVES, LEVELS, SCALARS

EPSILON = 2.0**-52


def _ratio(a: Tensor, b: Tensor) -> Tensor:
    return torch.where(b == 0, 0, a / b)


def _stretched(pred: Tensor) -> Tensor:
    # The divisor is a tensor because CUDA would multiply by a number's reciprocal, which rounds
    # differently and moves some levels into the neighbouring threshold bin.
    unit = pred / pred.new_tensor([255], dtype=torch.float64)
    lowest, highest = unit.aminmax()
    return unit if lowest == highest else (unit - lowest) / (highest - lowest)


def _binary_scores(hits: Tensor, positives: Tensor, mask: Tensor) -> dict[str, Tensor]:
    hits, positives, pixels, truths = (
        hits.double(),
        positives.double(),
        mask.numel(),
        mask.sum().double(),
    )
    precision, recall = _ratio(hits, positives), _ratio(hits, truths)
    aligned = pixels - positives if truths == 0 else positives
    if 0 < truths < pixels:
        cells = {
            (1, 1): hits,
            (1, 0): positives - hits,
            (0, 1): truths - hits,
            (0, 0): pixels - positives - truths + hits,
        }
        aligned = torch.zeros_like(hits)
        for (decision, truth), count in cells.items():
            a, c = decision - positives / pixels, truth - truths / pixels
            aligned += count * (1 + 2 * a * c / (a * a + c * c + EPSILON)) ** 2 / 4
    f = _ratio(1.3 * precision * recall, 0.3 * precision + recall)
    return {"precision": precision, "recall": recall, "f": f, "e": aligned / (pixels - 1 + EPSILON)}


def _curves(saliency: Tensor, mask: Tensor) -> dict[str, Tensor]:
    bins = (saliency * 255).long()
    hits, positives = (
        torch.bincount(chosen, minlength=LEVELS).flip(0).cumsum(0)
        for chosen in (bins[mask], bins.flatten())
    )
    return _binary_scores(hits, positives, mask)


def _adaptive(pred: Tensor, mask: Tensor) -> dict[str, Tensor]:
    lowest, highest = (int(level) for level in pred.aminmax())
    zero, one = (0, 255) if lowest == highest else (lowest, highest)
    levels = pred.long() - zero
    positive = levels * pred.numel() >= min(2 * int(levels.sum()), (one - zero) * pred.numel())
    return _binary_scores((positive & mask).sum(), positive.sum(), mask)


def _object_similarity(values: Tensor) -> Tensor:
    deviation = values.std() if len(values) > 1 else 0
    return 2 * values.mean() / (values.mean() ** 2 + 1 + deviation + EPSILON)


def _region_similarity(x: Tensor, y: Tensor) -> Tensor | float:
    flat_x, flat_y = (bool(values.min() == values.max()) for values in (x, y))
    if flat_x or flat_y:
        return float(flat_x and flat_y)
    dx, dy, divisor = x - x.mean(), y - y.mean(), x.numel() - 1 + EPSILON
    alpha = 4 * x.mean() * y.mean() * (dx * dy).sum() / divisor
    beta = (x.mean() ** 2 + y.mean() ** 2) * (dx * dx + dy * dy).sum() / divisor
    return alpha / (beta + EPSILON)


def _s_measure(saliency: Tensor, mask: Tensor) -> Tensor:
    if not mask.any() or mask.all():
        return saliency.mean() if mask.any() else 1 - saliency.mean()
    total = mask.sum() * _object_similarity(saliency[mask])
    total += (~mask).sum() * _object_similarity(1 - saliency[~mask])
    row, column = (round(int(axis.sum()) / len(axis)) + 1 for axis in mask.nonzero(as_tuple=True))
    for rows in (slice(row), slice(row, None)):
        for columns in (slice(column), slice(column, None)):
            if (quadrant := saliency[rows, columns]).numel():
                total += quadrant.numel() * _region_similarity(
                    quadrant, mask[rows, columns].double()
                )
    return (total / (2 * mask.numel())).clamp_min(0)


def _closest_foreground(mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each pixel's squared distance to it, and its row and column. Ties go left, then up."""
    height, width = mask.shape
    rows, columns = (torch.arange(side, device=mask.device) for side in mask.shape)
    rows, far = rows[:, None], 2 * (height + width)
    above = torch.where(mask, rows, -far).cummax(0).values
    below = torch.where(mask, rows, far).flip(0).cummin(0).values.flip(0)
    row_in_column = torch.where(rows - above <= below - rows, above, below)
    across = (columns[:, None] - columns) ** 2
    closest = [(across + rises**2).min(dim=1) for rises in row_in_column - rows]
    squared, column = (torch.stack(part) for part in zip(*closest, strict=True))
    return squared, row_in_column.gather(1, column), column


def _weighted_f(saliency: Tensor, mask: Tensor) -> Tensor:
    if not mask.any():
        return saliency.new_zeros(())
    error = (saliency - mask.double()).abs()
    squared, row, column = _closest_foreground(mask)
    taps = (-(torch.arange(-3, 4).to(error) ** 2) / 50).exp()
    kernel = torch.outer(taps, taps) / taps.sum() ** 2
    blurred = F.conv2d(error[row, column][None], kernel[None, None], padding=3)[0]
    misses = torch.minimum(error, blurred)[mask].sum()
    false_alarms = (error * (2 - torch.exp2(-squared.double().sqrt() / 5)))[~mask].sum()
    hits = mask.sum() - misses
    recall, precision = hits / mask.sum(), hits / (hits + false_alarms + EPSILON)
    return 2 * recall * precision / (recall + precision + EPSILON)


def _row(pred: Tensor, mask: Tensor, weighted_f: bool) -> Tensor:
    saliency = _stretched(pred)
    adaptive, curves = _adaptive(pred, mask), _curves(saliency, mask)
    scalars = {
        "mae": (saliency - mask.double()).abs().mean(),
        "s": _s_measure(saliency, mask),
        "adp_f": adaptive["f"],
        "adp_e": adaptive["e"],
        "weighted_f": _weighted_f(saliency, mask) if weighted_f else saliency.new_tensor(torch.nan),
        "is_empty": (~mask.any()).double(),
    }
    return torch.hstack([*(scalars[name] for name in SCALARS), *(curves[name] for name in CURVES)])


def saliency_metrics(preds: Sequence[Tensor], masks: Sequence[Tensor], weighted_f: bool) -> Tensor:
    """One row of `fastsod.score_rows` for each uint8 map and boolean mask."""
    return torch.stack([_row(*pair, weighted_f) for pair in zip(preds, masks, strict=True)])
