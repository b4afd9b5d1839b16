"""Scores of a binarised map's outline, on the C++ kernel."""

from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from fastsod.native.backend import current_backend
from fastsod.native.extensions import cpu_extension
from fastsod.score_rows import image_pairs

# In the order of csrc/cpu/metrics/boundary.cpp, with their headings.
BOUNDARY_SCORES = {
    "boundary_iou": "boundary IoU",
    "boundary_f": "boundary F",
    "mba": "mBA",
    "msiou": "MSIoU",
}


def boundary_scores(
    preds: Sequence[NDArray[np.uint8]],
    masks: Sequence[NDArray[np.bool_]],
    wanted: Collection[str] = tuple(BOUNDARY_SCORES),
    normalise: bool = True,
    threads: int = 1,
) -> NDArray[np.float64]:
    """(images, BOUNDARY_SCORES), with 0 for those that are not `wanted`."""
    rows = np.zeros((len(preds), len(BOUNDARY_SCORES)))
    columns = [column for column, name in enumerate(BOUNDARY_SCORES) if name in wanted]
    if (backend := current_backend()) == "reference":
        from fastsod.metrics.boundary_reference import SCORES, binarise  # SciPy is slow to import.

        for row, pred, mask in zip(rows, preds, masks, strict=True):
            row[columns] = [SCORES[column](binarise(pred, normalise), mask) for column in columns]
        return rows
    with image_pairs(preds, masks) as images:
        flags = sum(1 << column for column in columns)
        cpu_extension(backend).boundary_scores(images, rows.ctypes.data, flags, normalise, threads)
    return rows
