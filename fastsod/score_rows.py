"""The row of float64 results that the metrics kernels write for an image, and the CPU route to it.

It stands outside `fastsod.ops` because scoring arrays must not import torch.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastsod.native.backend import current_backend
from fastsod.native.extensions import cpu_extension
from fastsod.native.structs import ImagePair
from fastsod.support.errors import InputError

# The orders of `Decided`, `Confusion` and `Column` in csrc/common/metrics.h.
CURVES = (
    *("precision", "recall", "f", "e", "iou", "dice"),
    *("specificity", "fpr", "ber", "accuracy", "kappa"),
)
CONFUSION = ("hits", "false_alarms", "foreground", "pixels")  # under the binary rule
SCALARS = (
    *("mae", "s", "weighted_f", "is_empty", "one", *CONFUSION),
    *(f"{rule}_{name}" for rule in ("adp", "bin") for name in CURVES),
)
LEVELS = 256  # Curves run from threshold 255 down to 0.
COLUMNS = len(SCALARS) + len(CURVES) * LEVELS
MOST_PIXELS = 2**31 - 1


class Protocol(NamedTuple):
    """As in csrc/common/metrics.h."""

    weighted_f: bool = True
    normalise: bool = True
    matlab: bool = False


def check_pixel_count(shape: Sequence[int]) -> None:
    # The E-measure divides by one less than the count.
    if not 2 <= shape[0] * shape[1] <= MOST_PIXELS:
        raise InputError(
            f"a mask must have 2 to {MOST_PIXELS} pixels, but is {shape[0]}×{shape[1]}"
        )


@contextmanager
def image_pairs(
    preds: Sequence[NDArray[Any]], masks: Sequence[NDArray[Any]]
) -> Iterator[list[ImagePair]]:
    """Addresses for a kernel, which hold while this lasts."""
    dense = [
        [np.ascontiguousarray(plane) for plane in pair] for pair in zip(preds, masks, strict=True)
    ]
    yield [ImagePair(pred.ctypes.data, mask.ctypes.data, *mask.shape) for pred, mask in dense]


def score_arrays(
    preds: Sequence[NDArray[Any]],
    masks: Sequence[NDArray[Any]],
    protocol: Protocol,
    backend: str,
    threads: int,
) -> NDArray[np.float64]:
    """(images, COLUMNS) for uint8 predictions and boolean masks whose sizes have been checked."""
    rows = np.empty((len(preds), COLUMNS))
    with image_pairs(preds, masks) as images:
        cpu_extension(backend).metrics(images, rows.ctypes.data, protocol, threads)
    return rows


def score_confusions(counts: NDArray[np.float64]) -> NDArray[np.float64]:
    """(..., CURVES) for (..., CONFUSION)."""
    if current_backend() == "reference":
        reference = import_module("fastsod.ops.metrics.reference")  # It imports torch.
        of_reference: NDArray[np.float64] = reference.score_confusions(counts)
        return of_reference
    dense, scores = np.ascontiguousarray(counts), np.empty((*counts.shape[:-1], len(CURVES)))
    cpu_extension().score_confusions(dense.ctypes.data, scores.ctypes.data, dense[..., 0].size)
    return scores
