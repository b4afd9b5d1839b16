"""The boundary scores in NumPy and SciPy. docs/evaluation.md has the definitions."""

import math
from typing import SupportsFloat

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

Binary = NDArray[np.bool_]


def binarise(pred: NDArray[np.uint8], normalise: bool) -> Binary:
    saliency = pred / 255
    if normalise and pred.min() < pred.max():
        saliency = (saliency - saliency.min()) / (saliency.max() - saliency.min())
    return saliency > 0.5


def _ratio(part: SupportsFloat, whole: SupportsFloat) -> float:
    return float(part) / float(whole) if whole else 0.0


def _inner_band(region: Binary, width: int) -> Binary:
    band: Binary = region & ~ndimage.minimum_filter(region, 2 * width + 1, mode="constant")
    return band


def boundary_iou(pred: Binary, mask: Binary) -> float:
    width = max(1, round(0.02 * math.hypot(*mask.shape)))
    pred, mask = _inner_band(pred, width), _inner_band(mask, width)
    return _ratio((pred & mask).sum(), (pred | mask).sum())


def relaxed_f(pred: Binary, mask: Binary) -> float:
    pred, mask = _inner_band(pred, 1), _inner_band(mask, 1)
    disc = np.hypot(*np.mgrid[-3:4, -3:4]) <= 3
    precision = _ratio((pred & ndimage.binary_dilation(mask, disc)).sum(), pred.sum())
    recall = _ratio((mask & ndimage.binary_dilation(pred, disc)).sum(), mask.sum())
    return _ratio(1.3 * precision * recall, 0.3 * precision + recall)


def mean_accuracy(pred: Binary, mask: Binary) -> float:
    accuracies = []
    for index in range(5):
        radius = 1 + int((sum(mask.shape) / 300 - 1) / 5 * index)
        dy, dx = np.mgrid[-radius : radius + 1, -radius : radius + 1]
        disc = abs(dx) <= np.sqrt(radius**2 - dy**2).round()
        band = ndimage.binary_dilation(mask, disc) & ndimage.binary_dilation(~mask, disc)
        accuracies.append((pred == mask)[band if band.any() else ...].mean())
    return float(np.mean(accuracies))


def _edges(region: Binary) -> Binary:
    down, across = (ndimage.sobel(region.astype(int), axis, mode="constant") for axis in (0, 1))
    edges: Binary = (down != 0) | (across != 0)
    return edges


def _occupied(edges: Binary, side: int) -> Binary:
    """Which cells of a grid hold an edge. The grid starts at the bottom right."""
    padded = np.pad(edges, [(-length % side, 0) for length in edges.shape])
    return np.asarray(padded.reshape(len(padded) // side, side, -1, side).any(axis=(1, 3)))


def multi_scale_iou(pred: Binary, mask: Binary) -> float:
    pred, mask = _edges(pred), _edges(mask)
    cells = [(_occupied(pred, 2**scale), _occupied(mask, 2**scale)) for scale in range(10)]
    ratios = [((found & true).sum() + 1) / (true.sum() + 1) for found, true in cells]
    return float(np.trapezoid(ratios, dx=1 / 9))


SCORES = (boundary_iou, relaxed_f, mean_accuracy, multi_scale_iou)
