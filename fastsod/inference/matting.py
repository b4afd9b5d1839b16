"""A saliency map's blurred edges, redrawn along the photo's own.

Near each edge, the sure pixels on both sides give a local linear rule from colour to "object", as
in He et al.'s guided filter. The rules are fitted on a small copy, and applied to every pixel.
"""

import itertools

import numpy as np
from numpy.typing import NDArray

from fastsod.data.shrinking import resize
from fastsod.runtime.enlarging import enlarge
from fastsod.runtime.matting import apply_colour_rules, remove_regions
from fastsod.runtime.step import Floats

WORKING_SIDE = 384
CELL, WINDOW = 4, 5  # One rule a cell of pixels, from a window of cells: wider than the map's blur.
COLOUR_NOISE = 1e-3  # Where colours differ by less, the network's map stands.
SURE, UNSURE = 0.01, 0.1  # distances from 0 or 1, between which the rule takes over
STEEPNESS = 1.5  # More makes mixed pixels opaque, and they then keep the background's colour.
EDGE_VARIANCE = 0.08  # of the labels around a pixel, from which it counts as on an edge
INLAND_STEEPNESS = 6
SOFT_DEPTH, SOLID_DEPTH = 3, 6  # working pixels inside an edge, between which a body turns opaque
SPECK_SHARE, PINHOLE_SHARE = 0.005, 0.0002  # of the object's area, below which those are removed
HALF = 128  # of opacity: a part must reach it somewhere, and so must a hole


def _blurred(maps: Floats) -> Floats:
    """The mean of each window's part inside the (C, h, w) maps."""
    for _ in range(2):  # down the columns, which then become the rows
        sums, counts = maps.copy(), np.ones(maps.shape[1], np.float32)
        for shift in range(1, WINDOW // 2 + 1):
            sums[:, shift:] += maps[:, :-shift]
            sums[:, :-shift] += maps[:, shift:]
            counts[shift:] += 1
            counts[:-shift] += 1
        maps = (sums / counts[:, None]).swapaxes(1, 2)
    return maps


def _solved(matrix: Floats, vector: Floats) -> Floats:
    """Cramer's rule for a symmetric (3, 3, H, W) matrix."""
    a, b, c = matrix
    adjugate = np.stack([np.cross(u, v, axis=0) for u, v in ((b, c), (c, a), (a, b))])
    return np.asarray((adjugate * vector).sum(1) / (adjugate[0] * a).sum(0))


def _rules(colour: Floats, saliency: Floats) -> Floats:
    """(4, h, w): the slope for each colour, and an offset. Far from an edge, slopes are 0."""
    weight, label = (
        np.square(np.square(2 * saliency - 1)) + 1e-3,
        (saliency > 0.5).astype(np.float32),
    )
    size, (rows, columns) = (weight.shape[0], weight.shape[1]), np.triu_indices(3)
    cells, weighted = (size[0] // CELL, size[1] // CELL), colour * weight
    # Each term is made and reduced by itself, while it is in the cache.
    terms = itertools.chain(
        (weight, weight * label, *weighted),
        (channel * label for channel in weighted),
        (weighted[row] * colour[column] for row, column in zip(rows, columns, strict=True)),
    )
    sums = _blurred(np.stack([resize(term, cells, "area") for term in terms]))
    share, mean, with_label, products = np.split(sums[1:] / sums[0], [1, 4, 7])
    spread = products[[[0, 1, 2], [1, 3, 4], [2, 4, 5]], ...] - mean[:, None] * mean
    covariance = with_label - mean * share
    noise = COLOUR_NOISE * np.eye(3, dtype=np.float32)[..., None, None]
    slopes, variance = _solved(spread + noise, covariance), share * (1 - share)
    explained = (slopes * covariance).sum(0, keepdims=True)
    offset = share - (slopes * mean).sum(0, keepdims=True)
    # Windows that hold both sides count, and the others hardly at all.
    votes = _blurred(np.concatenate([slopes * variance, offset * variance, explained, variance]))
    *rules, trust = (enlarge(vote, size) for vote in votes[:5] / (votes[5] + 1e-4))
    doubt = ((0.5 - abs(saliency - 0.5) - SURE) / (UNSURE - SURE)).clip(0, 1)
    trust = trust.clip(0, 1) * doubt
    for rule in rules:
        rule *= trust
    # Away from an edge, a middling value is the network's doubt, and not a clear material.
    inland = enlarge((1 - votes[5] / EDGE_VARIANCE).clip(0, 1), size)
    decided = (0.5 + INLAND_STEEPNESS * (saliency - 0.5)).clip(0, 1)
    rules[3] += (1 - trust) * (saliency + inland * (decided - saliency))
    return np.stack(rules)


def _solidity(is_object: NDArray[np.bool_]) -> Floats:
    """0 at the object's edge, rising to 1 inside it. The photo's border is no edge."""
    depth, core = np.zeros(is_object.shape, np.uint8), is_object
    for _ in range(SOLID_DEPTH):
        for _ in range(2):  # down the columns, which then become the rows
            before, core = core, core.copy("K")
            core[1:] &= before[:-1]
            core[:-1] &= before[1:]
            core = core.T
        depth += core
    return np.asarray(((depth - np.float32(SOFT_DEPTH)) / (SOLID_DEPTH - SOFT_DEPTH)).clip(min=0))


def refine_edges(photo: NDArray[np.uint8], saliency: Floats, threads: int = 1) -> NDArray[np.uint8]:
    """The (H, W) opacity of an (H, W, 3) photo's object, from a saliency map of any size."""
    height, width = (min(-(-length // CELL) * CELL, WORKING_SIDE) for length in photo.shape[:2])
    levels = np.moveaxis(resize(photo, (height, width), "bilinear", threads), 2, 0)
    small = enlarge(saliency, (height, width))
    colour = np.divide(levels, 255, dtype=np.float32, order="C")
    rules = _rules(colour, small)
    solidity = _solidity((rules[:3] * colour).sum(0) + rules[3] > 0.5)
    rules *= 1 - solidity
    rules[3] += solidity
    # From shares of colours in [0, 1] to levels of 8-bit ones, steeper about one half.
    rules[:3] *= STEEPNESS
    rules[3] = (rules[3] - 0.5) * (255 * STEEPNESS) + 127.5
    return apply_colour_rules(rules, photo, threads)


def remove_specks(alpha: NDArray[np.uint8]) -> None:
    """In place: faint or tiny parts become clear, and faint or tiny holes opaque."""
    mass = float(alpha.sum(axis=1, dtype=np.uint32).sum(dtype=np.uint64))
    remove_regions(alpha, 0, HALF, SPECK_SHARE * mass)
    remove_regions(alpha, 255, HALF, PINHOLE_SHARE * mass)
