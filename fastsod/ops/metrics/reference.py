"""The saliency metrics in plain PyTorch, pixel by pixel in float64."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from fastsod.score_rows import CURVES, LEVELS, SCALARS, Protocol

EPSILON = 2.0**-52


def _ratio(a: Tensor, b: Tensor) -> Tensor:
    return torch.where(b == 0, 0, a / b)


def _ends(pred: Tensor, normalise: bool) -> tuple[int, int]:
    """The levels that stand for 0 and 1."""
    lowest, highest = (int(level) for level in pred.aminmax())
    return (lowest, highest) if normalise and lowest < highest else (0, 255)


def _stretched(pred: Tensor, zero: int, one: int) -> Tensor:
    # The divisors are tensors because CUDA would multiply by a number's reciprocal, which rounds
    # differently and moves some levels into the neighbouring threshold bin.
    white, span = pred.new_tensor([[255], [one / 255 - zero / 255]], dtype=torch.float64)
    return torch.div(pred / white - zero / 255, span)


def binary_scores(
    hits: Tensor, positives: Tensor, truths: Tensor, pixels: Tensor | int
) -> dict[str, Tensor]:
    hits, positives = hits.double(), positives.double()
    truths = truths.double()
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
    false_alarms, background = positives - hits, pixels - truths
    rejections = background - false_alarms
    specificity = _ratio(rejections, background)
    chance = positives * truths + (pixels - positives) * background  # times pixels²
    return {
        "precision": precision,
        "recall": recall,
        "f": _ratio(1.3 * precision * recall, 0.3 * precision + recall),
        "e": aligned / (pixels - 1 + EPSILON),
        "iou": _ratio(hits, positives + truths - hits),
        "dice": _ratio(2 * hits, positives + truths),
        "specificity": specificity,
        "fpr": _ratio(false_alarms, background),
        "ber": 1 - (recall + specificity) / 2,
        "accuracy": (hits + rejections) / pixels,
        "kappa": _ratio((hits + rejections) * pixels - chance, pixels**2 - chance),
        **{"hits": hits, "false_alarms": false_alarms, "foreground": truths},
    }


def score_confusions(counts: NDArray[np.float64]) -> NDArray[np.float64]:
    """(..., CURVES) for (..., CONFUSION)."""
    rows = []
    for hits, false_alarms, truths, pixels in torch.tensor(counts, device="cpu").reshape(-1, 4):
        scores = binary_scores(hits, hits + false_alarms, truths, pixels)
        rows.append([float(scores[name]) for name in CURVES])
    return np.reshape(rows, (*counts.shape[:-1], len(CURVES)))


def _decided(positive: Tensor, mask: Tensor) -> dict[str, Tensor]:
    return binary_scores((positive & mask).sum(), positive.sum(), mask.sum(), mask.numel())


def _curves(saliency: Tensor, mask: Tensor, matlab: bool) -> dict[str, Tensor]:
    def of_passed(passed: Tensor) -> dict[str, Tensor]:
        """From how many of the thresholds each pixel passes."""
        hits, positives = (
            torch.bincount(chosen, minlength=LEVELS + 1)[1:].flip(0).cumsum(0)
            for chosen in (passed[mask], passed.flatten())
        )
        return binary_scores(hits, positives, mask.sum(), mask.numel())

    if not matlab:
        return of_passed((saliency * 255).long() + 1)
    steps = [index * (1 / 255) for index in range(LEVELS // 2)]
    rising = saliency.new_tensor(steps + [1 - step for step in reversed(steps)])
    reached, exceeded = (
        of_passed(torch.bucketize(saliency.contiguous(), rising, right=ties))
        for ties in (True, False)
    )
    return reached | {"e": exceeded["e"]}


def _adaptive(pred: Tensor, mask: Tensor, zero: int, one: int, matlab: bool) -> dict[str, Tensor]:
    levels = pred.long() - zero
    margin = levels * pred.numel() - min(2 * int(levels.sum()), (one - zero) * pred.numel())
    return _decided(margin >= 0, mask) | ({"e": _decided(margin > 0, mask)["e"]} if matlab else {})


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


def _s_measure(saliency: Tensor, mask: Tensor, matlab: bool) -> Tensor:
    if not mask.any() or mask.all():
        return saliency.mean() if mask.any() else 1 - saliency.mean()
    total = mask.sum() * _object_similarity(saliency[mask])
    total += (~mask).sum() * _object_similarity(1 - saliency[~mask])
    centroid = (int(axis.sum()) / len(axis) for axis in mask.nonzero(as_tuple=True))
    row, column = ((int(mean + 0.5) if matlab else round(mean)) + 1 for mean in centroid)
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


def _row(pred: Tensor, mask: Tensor, protocol: Protocol) -> Tensor:
    ends = _ends(pred, protocol.normalise)
    saliency = _stretched(pred, *ends)
    adaptive, binary = _adaptive(pred, mask, *ends, protocol.matlab), _decided(saliency > 0.5, mask)
    number, curves = saliency.new_tensor, _curves(saliency, mask, protocol.matlab)
    scalars = {
        "mae": (saliency - mask.double()).abs().mean(),
        "s": _s_measure(saliency, mask, protocol.matlab),
        "weighted_f": _weighted_f(saliency, mask) if protocol.weighted_f else number(torch.nan),
        **{"is_empty": (~mask.any()).double(), "one": number(1), "pixels": number(mask.numel())},
        **binary,
        **{f"adp_{name}": adaptive[name] for name in CURVES},
        **{f"bin_{name}": binary[name] for name in CURVES},
    }
    return torch.hstack([*(scalars[name] for name in SCALARS), *(curves[name] for name in CURVES)])


def saliency_metrics(
    preds: Sequence[Tensor], masks: Sequence[Tensor], protocol: Protocol
) -> Tensor:
    """One row of `fastsod.score_rows` for each uint8 map and boolean mask."""
    return torch.stack([_row(*pair, protocol) for pair in zip(preds, masks, strict=True)])
