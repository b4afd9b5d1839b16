"""What the values of a mask or a prediction mean, for NumPy arrays and tensors alike.

Nothing here branches on a tensor's value, so a GPU is never waited for.
"""

from typing import Any

import numpy as np

MASK_THRESHOLD = 128


def is_float(values: Any) -> bool:
    return "float" in str(values.dtype)


def foreground(mask: Any) -> Any:
    """A mask as booleans: floats above 0.5; integers above 128, or 1 if none is larger.

    A tensor may be a batch of masks.
    """
    if "bool" in str(mask.dtype):
        return mask
    if is_float(mask):
        return mask > 0.5
    if isinstance(mask, np.ndarray):
        return mask > (0 if mask.max() == 1 else MASK_THRESHOLD)
    return (mask > MASK_THRESHOLD) | ((mask == 1) & (mask.amax((-2, -1), keepdim=True) == 1))


def quantise(saliency: Any) -> Any:
    """Floats in [0, 1] as the 8-bit levels that a saved map would hold."""
    if not isinstance(saliency, np.ndarray):
        return (saliency * 255).round().byte()
    exact = saliency.astype(np.promote_types(saliency.dtype, np.float32), copy=False)
    return (exact * 255).round().astype(np.uint8)
