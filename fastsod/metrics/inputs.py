"""From the maps and masks that users hold to what the kernels read. Tensors on a GPU stay there."""

from importlib import import_module
from itertools import chain
from typing import Any

import numpy as np
from PIL import Image

from fastsod.native.backend import current_backend
from fastsod.native.extensions import cpu_extension
from fastsod.native.structs import Size
from fastsod.score_rows import check_pixel_count
from fastsod.support.aliases import Array
from fastsod.support.errors import InputError
from fastsod.support.pixels import foreground, has_type, is_float, quantise


def _as_batch(values: Array, name: str) -> Array:
    """(B, H, W), as an array unless it is on a GPU."""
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
        return values[None]
    if len(shape) == 3 and not has_colour_axis:
        return values
    if len(shape) == 4 and shape[1] == 1:
        return values[:, 0]
    raise InputError(f"{name} must have shape (H, W), (B, H, W) or (B, 1, H, W), not {shape}")


def _as_batches(values: Array, name: str) -> list[Array]:
    if isinstance(values, list | tuple):
        return [batch for item in values for batch in _as_batches(item, name)]
    return [_as_batch(values, name)]


def pair_up(pred: Array, mask: Array) -> list[tuple[Array, Array]]:
    """Each map (H, W) with its mask. A batch on a GPU stays one pair."""
    preds, masks = _as_batches(pred, "pred"), _as_batches(mask, "mask")
    count, mask_count = sum(map(len, preds)), sum(map(len, masks))
    if count != mask_count:
        raise InputError(f"pred holds {count} images but mask holds {mask_count}")
    if count > 1 and len(preds) == len(masks) == 1 and not isinstance(preds[0], np.ndarray):
        return [(preds[0], masks[0])]
    return list(zip(chain(*preds), chain(*masks), strict=True))


def resize_bilinear(values: Array, size: tuple[int, int]) -> Array:
    """float64, without antialiasing, as the field's tools resize. Pillow would antialias.

    Weights are whole numbers until one last division, so that 8-bit halves stay exactly halves.
    """
    library: Any = np if isinstance(values, np.ndarray) else import_module("torch")
    place = {} if library is np else {"device": values.device}
    for length in reversed(size):  # along the last axis, which then changes places
        count, unit = values.shape[-1], 2 * length
        centres = (2 * library.arange(length, **place) + 1) * count - length
        positions = centres.clip(0, (count - 1) * unit)
        before = positions // unit
        weights = library.asarray(positions % unit, dtype=library.float64)
        after = (before + 1).clip(0, count - 1)
        values = values[..., before] * (unit - weights) + values[..., after] * weights
        values = values.swapaxes(-1, -2)
    # By a tensor, because CUDA would multiply by a number's reciprocal.
    return values / library.full((1,), 4 * size[0] * size[1], dtype=library.float64, **place)


def _resized(pred: Array, size: tuple[int, int], is_bicubic: bool) -> Array:
    if not isinstance(pred, np.ndarray):
        if not is_bicubic:
            return resize_bilinear(pred, size).round().byte()
        from torch.nn.functional import interpolate

        batch = pred.reshape(-1, 1, *pred.shape[-2:]).float()
        smooth = interpolate(batch, size, mode="bicubic", antialias=True)
        return smooth.round().clamp(0, 255).byte().reshape(*pred.shape[:-2], *size)
    if is_bicubic:
        return np.asarray(Image.fromarray(pred).resize(size[::-1], Image.Resampling.BICUBIC))
    if current_backend() == "reference":
        return resize_bilinear(pred, size).round().astype(np.uint8)
    source, target = np.ascontiguousarray(pred), np.empty(size, np.uint8)
    cpu_extension(current_backend()).resize_levels(
        source.ctypes.data, Size(*pred.shape), target.ctypes.data, Size(*size)
    )
    return target


def prepare(pred: Array, mask: Array, is_bicubic: bool = False) -> tuple[Array, Array, Array]:
    """uint8 maps and boolean masks of one size and place, and whether their values were legal."""
    check_pixel_count(mask.shape[-2:])
    if 0 in pred.shape:
        raise InputError(f"pred has no pixels: its shape is {tuple(pred.shape)}")
    if isinstance(pred, np.ndarray) != isinstance(mask, np.ndarray):
        import torch

        device = mask.device if isinstance(pred, np.ndarray) else pred.device
        pred, mask = (
            torch.tensor(np.ascontiguousarray(item), device=device)
            if isinstance(item, np.ndarray)
            else item
            for item in (pred, mask)
        )

    is_legal = (mask == mask).all() if is_float(mask) else True  # NaN differs from itself
    if is_float(pred):
        is_legal = is_legal & (pred.min() >= 0) & (pred.max() <= 1)
        with np.errstate(invalid="ignore"):
            pred = quantise(pred)
    elif has_type(pred, "bool"):
        pred = quantise(pred * 1.0)
    elif not has_type(pred, "uint8"):
        raise InputError(f"pred must be uint8, or float in [0, 1], not {pred.dtype}")
    if tuple(pred.shape) != tuple(mask.shape):
        pred = _resized(pred, tuple(mask.shape[-2:]), is_bicubic)
    return pred, foreground(mask), is_legal
