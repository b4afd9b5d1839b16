"""A saliency map's blurred edges, redrawn along the photo's own.

Near each edge, the sure pixels on both sides give a local linear rule from colour to "object", as
in He et al.'s guided filter. The rules are fitted on a small copy, and applied to every pixel.
"""

import numpy as np
from numpy.typing import NDArray

from fastsod.data.shrinking import resize
from fastsod.runtime.enlarging import apply_colour_rules, enlarge
from fastsod.runtime.step import Floats

WORKING_SIDE = 384
CELL, WINDOW = 4, 5  # One rule a cell of pixels, from a window of cells: wider than the map's blur.
COLOUR_NOISE = 1e-3  # Where colours differ by less, the network's map stands.
SURE, UNSURE = 0.01, 0.1  # distances from 0 or 1, between which the rule takes over
STEEPNESS = 2.5


def _cell_means(maps: Floats) -> Floats:
    """(C, H, W) -> (C, H / CELL, W / CELL)."""
    rows = np.add.reduce([maps[:, row::CELL] for row in range(CELL)])
    return np.asarray(np.add.reduce([rows[:, :, at::CELL] for at in range(CELL)]) / CELL**2)


def _blurred(maps: Floats) -> Floats:
    """The mean of each window's part inside the (C, h, w) maps."""
    down, across = (
        (abs(np.arange(n)[:, None] - np.arange(n)) <= WINDOW // 2).astype(np.float32)
        for n in maps.shape[1:]
    )
    return np.asarray((down / down.sum(1)[:, None]) @ maps @ (across / across.sum(0)))


def _solved(matrix: Floats, vector: Floats) -> Floats:
    """Cramer's rule for a symmetric (3, 3, H, W) matrix."""
    a, b, c = matrix
    adjugate = np.stack([np.cross(u, v, axis=0) for u, v in ((b, c), (c, a), (a, b))])
    return np.asarray((adjugate * vector).sum(1) / (adjugate[0] * a).sum(0))


def _rules(colour: Floats, saliency: Floats) -> Floats:
    """(4, h, w): the slope for each colour, and an offset. Far from an edge, that is the map."""
    weight, label = np.square(np.square(2 * saliency - 1)) + 1e-3, saliency > 0.5
    weighted = colour * weight
    terms = [np.stack([weight, weight * label]), weighted, weighted * label]
    terms += [weighted * channel for channel in colour]
    sums = _blurred(np.concatenate([_cell_means(term) for term in terms]))
    share, mean, with_label, squares = np.split(sums[1:] / sums[0], [1, 4, 7])
    spread = squares.reshape(3, 3, *share.shape[1:]) - mean[:, None] * mean
    covariance = with_label - mean * share
    noise = COLOUR_NOISE * np.eye(3, dtype=np.float32)[..., None, None]
    slopes, variance = _solved(spread + noise, covariance), share * (1 - share)
    explained = (slopes * covariance).sum(0, keepdims=True)
    offset = share - (slopes * mean).sum(0, keepdims=True)
    # Windows that hold both sides count, and the others hardly at all.
    votes = _blurred(np.concatenate([slopes * variance, offset * variance, explained, variance]))
    size = saliency.shape[0], saliency.shape[1]
    rules = np.stack([enlarge(vote, size) for vote in votes[:5] / (votes[5] + 1e-4)])
    doubt = ((0.5 - abs(saliency - 0.5) - SURE) / (UNSURE - SURE)).clip(0, 1)
    trust = rules[4].clip(0, 1) * doubt
    rules[:4] *= trust
    rules[3] += (1 - trust) * saliency
    return rules[:4]


def refine_edges(photo: NDArray[np.uint8], saliency: Floats, threads: int = 1) -> NDArray[np.uint8]:
    """The (H, W) opacity of an (H, W, 3) photo's object, from a saliency map of any size."""
    height, width = (min(-(-length // CELL) * CELL, WORKING_SIDE) for length in photo.shape[:2])
    colour = np.moveaxis(resize(photo, (height, width), "bilinear", threads), 2, 0)
    small = enlarge(saliency, (height, width))
    rules = _rules(np.divide(colour, 255, dtype=np.float32, order="C"), small)
    # From shares of colours in [0, 1] to levels of 8-bit ones, steeper about one half.
    rules[:3] *= STEEPNESS
    rules[3] = (rules[3] - 0.5) * (255 * STEEPNESS) + 127.5
    return apply_colour_rules(rules, photo, threads)
