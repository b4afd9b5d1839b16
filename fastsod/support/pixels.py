"""What the values of a mask or a prediction mean, for NumPy arrays and tensors alike.

Nothing here branches on a tensor's value, so a GPU is never waited for.
"""

from functools import cache

import numpy as np

from fastsod.support.aliases import Array

MASK_THRESHOLD = 128
LARGEST_CLASS = 20  # VOC's. PASCAL-S's faintest level, one viewer in twelve, is just above.
VOID = 255  # in a mask of class numbers, where the annotator did not decide
STRAY_SHARE = 0.05  # of a mask's white pixels: fewer low levels than this are noise, not classes


@cache
def _name_of(dtype: object) -> str:
    return str(dtype)  # NumPy takes microseconds over this.


def has_type(values: Array, word: str) -> bool:
    """Whether the name of their dtype holds this word."""
    return word in _name_of(values.dtype)


def is_float(values: Array) -> bool:
    return has_type(values, "float")


def foreground(mask: Array) -> Array:
    """A mask as booleans: floats above 0.5; integers above 128, or class numbers from 1 to 20.

    Integers are class numbers if they have no other level but 0 and void. A tensor may be a batch.
    """
    if has_type(mask, "bool"):
        return mask
    if is_float(mask):
        return mask > 0.5
    numbered, bright = (mask > 0) & (mask <= LARGEST_CLASS), mask > MASK_THRESHOLD
    if isinstance(mask, np.ndarray) and not numbered.any():
        return bright
    is_graded = ((mask > LARGEST_CLASS) & (mask != VOID)).any((-2, -1))
    has_classes = ~is_graded & (numbered.sum((-2, -1)) > STRAY_SHARE * bright.sum((-2, -1)))
    has_classes = has_classes[..., None, None]
    return (numbered & has_classes) | (bright & ~has_classes)


def quantise(saliency: Array) -> Array:
    """Floats in [0, 1] as the 8-bit levels that a saved map would hold."""
    if not isinstance(saliency, np.ndarray):
        return (saliency * 255).round().byte()
    scaled = np.multiply(saliency, 255, dtype=np.promote_types(saliency.dtype, np.float32))
    return np.rint(scaled, out=np.empty(scaled.shape, np.uint8), casting="unsafe")
