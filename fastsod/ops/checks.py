"""Argument checks. The extensions see only pointers, so nothing unchecked may reach them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fastsod.ops.tensors import as_dtype
from fastsod.support.errors import InputError

FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)


def _fits(actual: Sequence[int], wanted: Sequence[int | str]) -> bool:
    if len(actual) != len(wanted):
        return False
    for axis, length in enumerate(wanted):
        if not isinstance(length, str) and length != actual[axis]:
            return False
    return True


def check_tensor(
    name: str,
    tensor: Tensor,
    shape: Sequence[int | str],
    dtypes: Sequence[torch.dtype] = FLOATS,
    device: torch.device | None = None,
) -> None:
    """Raise unless `tensor` is as described. A string in `shape` names an axis of any length."""
    if not isinstance(tensor, Tensor):
        raise InputError(f"{name} must be a tensor, not {type(tensor).__name__}")
    if not _fits(tensor.shape, shape):
        layout = ", ".join(str(length) for length in shape)
        raise InputError(f"{name} must have shape ({layout}), not {tuple(tensor.shape)}")
    if tensor.dtype not in dtypes:
        raise InputError(f"{name} must be {' or '.join(map(str, dtypes))}, not {tensor.dtype}")
    if device is not None and tensor.device != device:
        raise InputError(
            f"{name} must be on {device} like the other arguments, not {tensor.device}"
        )


def autocast(first: Tensor, *others: Tensor | None) -> Sequence[Any]:
    """Cast as autocast does for a matrix product. Anything else is left for `check_tensor`."""
    device = first.device.type if isinstance(first, Tensor) else ""
    if device not in ("cpu", "cuda") or not torch.is_autocast_enabled(device):
        return first, *others
    dtype = torch.get_autocast_dtype(device)
    return [
        as_dtype(item, dtype) if isinstance(item, Tensor) and item.dtype in FLOATS[:3] else item
        for item in (first, *others)
    ]
