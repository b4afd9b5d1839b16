"""A saliency map's blurred edges, redrawn along the photo's own.

Near each edge, the sure pixels on both sides give a local linear rule from colour to "object", as
in He et al.'s guided filter. The rules are fitted on a small copy, and applied to every pixel.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

WORKING_SIDE = 384
CELL, WINDOW = 4, 5  # One rule a cell of pixels, from a window of cells: wider than the map's blur.
COLOUR_NOISE = 1e-3  # Where colours differ by less, the network's map stands.
SURE, UNSURE = 0.01, 0.1  # distances from 0 or 1, between which the rule takes over
STEEPNESS = 2.5
STRIP_PIXELS = 2**18


def _blurred(maps: Tensor) -> Tensor:
    return F.avg_pool2d(maps, WINDOW, 1, WINDOW // 2, count_include_pad=False)


def _solved(matrix: Tensor, vector: Tensor) -> Tensor:
    """Cramer's rule for a symmetric (3, 3, H, W) matrix."""
    a, b, c = matrix
    adjugate = torch.stack([torch.linalg.cross(u, v, dim=0) for u, v in ((b, c), (c, a), (a, b))])
    return torch.div((adjugate * vector).sum(1), (adjugate[0] * a).sum(0))


def _rules(colour: Tensor, saliency: Tensor) -> Tensor:
    """(4, h, w): the slope for each colour, and an offset. Far from an edge, that is the map."""
    weight, label = (2 * saliency - 1) ** 4 + 1e-3, (saliency > 0.5).float()
    products = (colour[:, None] * colour).flatten(0, 1)
    terms = torch.cat([torch.ones_like(label), label, colour, colour * label, products])
    sums = _blurred(F.avg_pool2d(terms.mul_(weight), CELL))
    share, mean, with_label, squares = (sums[1:] / sums[0]).split_with_sizes([1, 3, 3, 9])
    spread = squares.view(3, 3, *share.shape[1:]) - mean[:, None] * mean
    covariance = with_label - mean * share
    slopes = _solved(spread + COLOUR_NOISE * torch.eye(3)[..., None, None], covariance)
    variance = share * (1 - share)
    explained = (slopes * covariance).sum(0, keepdim=True)
    offset = share - (slopes * mean).sum(0, keepdim=True)
    # Windows that hold both sides count, and the others hardly at all.
    votes = _blurred(torch.cat([slopes * variance, offset * variance, explained, variance]))
    rules = F.interpolate(votes[None, :5] / (votes[5] + 1e-4), label.shape[1:], mode="bilinear")[0]
    doubt = ((0.5 - (saliency - 0.5).abs() - SURE) / (UNSURE - SURE)).clamp(0, 1)
    trust = rules[4:].clamp(0, 1) * doubt
    return torch.cat([trust * rules[:3], trust * rules[3:4] + (1 - trust) * saliency])


def refine_edges(photo: NDArray[np.uint8], saliency: NDArray[np.float32]) -> NDArray[np.uint8]:
    """The (H, W) opacity of an (H, W, 3) photo's object, from a saliency map of any size."""
    height, width = photo.shape[:2]
    pixels = torch.from_numpy(np.require(photo, requirements=["C", "W"])).permute(2, 0, 1)[None]
    size = [min(-(-length // CELL) * CELL, WORKING_SIDE) for length in (height, width)]
    colour = F.interpolate(pixels, size, mode="bilinear", antialias=True)[0].contiguous() / 255
    small = F.interpolate(torch.from_numpy(saliency)[None, None], size, mode="bilinear")[0]
    rules = _rules(colour, small)
    rules[:3] /= 255
    wide = F.interpolate(rules[None], (size[0], width), mode="bilinear")[0]
    places = ((torch.arange(height) + 0.5) * (size[0] / height) - 0.5).clamp(0, size[0] - 1)
    alpha = torch.empty(height, width, dtype=torch.uint8)
    for top in range(0, height, step := max(1, STRIP_PIXELS // width)):  # which stay in the cache
        rows = places[top : top + step]
        above, below = wide[:, rows.floor().long()], wide[:, rows.ceil().long()]
        *slopes, opacity = above.lerp_(below, rows.frac()[:, None])
        for slope, channel in zip(slopes, pixels[0, :, top : top + step], strict=True):
            opacity.addcmul_(slope, channel)
        alpha[top : top + step] = opacity.sub_(0.5).mul_(255 * STEEPNESS).add_(128).clamp_(0, 255)
    return alpha.numpy()
