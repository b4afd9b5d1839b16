"""From the maps and masks that users hold to what the kernels read. Tensors on a GPU stay there."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsod.errors import InputError
from fastsod.pixels import foreground, is_float, quantise
from fastsod.score_rows import check_pixel_count


def as_images(values: Any, name: str) -> list[Any]:
    """(H, W) arrays, or tensors if on a GPU, from one image, a batch or a list."""
    if isinstance(values, list | tuple):
        return [image for item in values for image in as_images(item, name)]
    if hasattr(values, "detach"):
        values = values.detach()
        if values.is_floating_point() and values.itemsize < 4:
            values = values.float()
        values = values if values.is_cuda else values.numpy(force=True)
    else:
        values = np.asarray(values)
    shape = tuple(values.shape)
    has_colour_axis = len(shape) == 3 and shape[2] in (1, 3, 4) and min(shape[:2]) > 8
    if len(shape) == 2:
        return [values]
    if len(shape) == 3 and not has_colour_axis:
        return list(values)
    if len(shape) == 4 and shape[1] == 1:
        return list(values[:, 0])
    raise InputError(f"{name} must have shape (H, W), (B, H, W) or (B, 1, H, W), not {shape}")


def _resize_axis(values: NDArray[Any], length: int) -> NDArray[np.float64]:
    """Linear interpolation down the first axis, between pixel centres."""
    last = len(values) - 1
    positions = ((np.arange(length) + 0.5) * (len(values) / length) - 0.5).clip(0, last)
    before = positions.astype(np.intp)
    weights = (positions - before)[:, None]
    after = np.minimum(before + 1, last)
    mixed: NDArray[np.float64] = values[before] * (1 - weights) + values[after] * weights
    return mixed


def _resized(pred: Any, size: tuple[int, int]) -> Any:
    """Bilinear without antialiasing, as the field's tools resize. Pillow would antialias."""
    if isinstance(pred, np.ndarray):
        return _resize_axis(_resize_axis(pred.T, size[1]).T, size[0]).round().astype(np.uint8)
    from torch.nn.functional import interpolate

    return interpolate(pred[None, None].double(), size, mode="bilinear")[0, 0].round().byte()


def prepare(pred: Any, mask: Any) -> tuple[Any, Any, Any]:
    """A uint8 map and a boolean mask of one size and place, and whether their values were legal."""
    check_pixel_count(mask.shape)
    if 0 in pred.shape:
        raise InputError(f"pred has no pixels: its shape is {tuple(pred.shape)}")
    if isinstance(pred, np.ndarray) != isinstance(mask, np.ndarray):
        import torch

        device = mask.device if isinstance(pred, np.ndarray) else pred.device
        pred, mask = (torch.as_tensor(item, device=device) for item in (pred, mask))

    is_legal = (mask == mask).all() if is_float(mask) else True  # NaN differs from itself
    if is_float(pred):
        is_legal = is_legal & (pred.min() >= 0) & (pred.max() <= 1)
        with np.errstate(invalid="ignore"):
            pred = quantise(pred)
    elif "bool" in str(pred.dtype):
        pred = quantise(pred * 1.0)
    elif "uint8" not in str(pred.dtype):
        raise InputError(f"pred must be uint8, or float in [0, 1], not {pred.dtype}")
    if tuple(pred.shape) != tuple(mask.shape):
        pred = _resized(pred, tuple(mask.shape))
    return pred, foreground(mask), is_legal
