"""The passes over every pixel that make a cut-out. Each is a kernel, with its reference here."""

import numpy as np
from numpy.typing import NDArray

from fastsod.native.backend import current_backend
from fastsod.native.extensions import cpu_extension
from fastsod.native.structs import Size
from fastsod.runtime.enlarging import enlarge
from fastsod.runtime.step import Floats

Levels = NDArray[np.uint8]
LARGE_PHOTO = 2**20  # pixels, from which the finest cells are 4×4, and not 2×2
# How strongly a solution is drawn to the coarser one: for cells, and for a pixel's two colours.
CELL_PULL, FOREGROUND_PULL, BACKGROUND_PULL = 0.02, 0.01, 0.02


def apply_colour_rules(
    rules: Floats, photo: NDArray[np.uint8], threads: int = 1
) -> NDArray[np.uint8]:
    """The (H, W) levels of an (H, W, 3) photo under (4, h, w) rules: three slopes and an offset."""
    size = Size(*photo.shape[:2])
    if (backend := current_backend()) == "reference":
        exact = enlarge(rules[3], size) + sum(
            enlarge(rules[n], size) * photo[..., n] for n in range(3)
        )
        return np.asarray(exact.clip(0, 255).round(), np.uint8)
    rules, levels = np.ascontiguousarray(rules, np.float32), np.empty(size, np.uint8)
    arguments = (rules, Size(*rules.shape[1:]), np.ascontiguousarray(photo), levels, size)
    cpu_extension(backend).apply_colour_rules(*arguments, threads)
    return levels


def _cell_means(moments: Floats, cell: int) -> Floats:
    for axis in (1, 2):
        starts = np.arange(0, moments.shape[axis], cell)
        lengths = np.diff(starts, append=moments.shape[axis]).astype(np.float32)
        moments = np.add.reduceat(moments, starts, axis)
        moments /= np.expand_dims(lengths, 2 - axis)
    return moments


def _solved(moments: Floats, cell: int, fore_pull: float, back_pull: float) -> Floats:
    """(6, h, w): the foreground's and the background's colours, from (9, h, w) moments."""
    prior = np.full((6, 1, 1), 128, np.float32)
    if cell > 1:
        means = _cell_means(moments, cell)
        coarse = _solved(means, 2 if means[0].size > 1 else 1, CELL_PULL, CELL_PULL)
        prior = np.stack([enlarge(plane, moments[0].shape) for plane in coarse])
    aa, ab, bb = moments[0] + fore_pull, moments[1], moments[2] + back_pull
    fore, back = moments[3:6] + fore_pull * prior[:3], moments[6:] + back_pull * prior[3:]
    solved = np.concatenate([bb * fore - ab * back, aa * back - ab * fore]) / (aa * bb - ab * ab)
    return np.asarray(solved.clip(0, 255), np.float32)


def estimate_foreground(photo: Levels, alpha: Levels, threads: int = 1) -> Levels:
    """(H, W, 4): the object's own colours, without the background's share, and black where clear.

    A pixel is α F + (1 − α) B. For cells of every size, from the whole photo down to one pixel, F
    and B are the least-squares fit to the cell's pixels, drawn slightly to the larger cells' fit.
    """
    cell = 4 if alpha.size > LARGE_PHOTO else 2
    if (backend := current_backend()) == "reference":
        a, colours = alpha / np.float32(255), np.moveaxis(photo, 2, 0)
        moments = np.stack([a * a, a * (1 - a), (1 - a) ** 2, *a * colours, *(1 - a) * colours])
        fore = _solved(moments, cell, FOREGROUND_PULL, BACKGROUND_PULL)[:3].round()
        return np.dstack([*np.where(alpha == 255, colours, fore * (alpha > 0)), alpha]).astype(
            np.uint8
        )
    rgba, dense = np.empty((*alpha.shape, 4), np.uint8), map(np.ascontiguousarray, (photo, alpha))
    cpu_extension(backend).estimate_foreground(*dense, rgba, Size(*alpha.shape), cell, threads)
    return rgba


def composite(rgba: Levels, ground: Levels, threads: int = 1) -> None:
    """Mix a cut-out into a dense (H, W, 3) picture, by its opacity."""
    if (backend := current_backend()) == "reference":
        share = rgba[..., 3:] / np.float32(255)
        ground[:] = np.rint(share * rgba[..., :3] + (1 - share) * ground)
        return
    size = Size(*ground.shape[:2])
    cpu_extension(backend).composite(np.ascontiguousarray(rgba), ground, size, threads)


def remove_regions(alpha: Levels, ground: int, least_peak: int, least_mass: float) -> None:
    """Set to `ground`, 0 or 255, each connected region that stands out too little from that level.

    `alpha` is dense (H, W). A region's peak is its largest distance from it, and its mass the sum.
    """
    if (backend := current_backend()) != "reference":
        size = Size(*alpha.shape)
        cpu_extension(backend).remove_regions(alpha, size, ground, least_peak, least_mass)
        return
    from scipy import ndimage

    distances = alpha ^ np.uint8(ground)
    labels, _ = ndimage.label(distances, np.ones((3, 3)))
    has_peak = np.bincount(labels.ravel(), distances.ravel() >= least_peak) > 0
    has_mass = np.bincount(labels.ravel(), distances.ravel()) >= least_mass
    alpha[~(has_peak & has_mass)[labels]] = ground
