"""Argument checks. The extensions see only pointers, so nothing unchecked may reach them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fastsod.errors import InputError

FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)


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
    if tensor.ndim != len(shape) or any(
        not isinstance(wanted, str) and wanted != actual
        for wanted, actual in zip(shape, tensor.shape, strict=True)
    ):
        layout = ", ".join(str(length) for length in shape)
        raise InputError(f"{name} must have shape ({layout}), not {tuple(tensor.shape)}")
    if tensor.dtype not in dtypes:
        raise InputError(f"{name} must be {' or '.join(map(str, dtypes))}, not {tensor.dtype}")
    if device is not None and tensor.device != device:
        raise InputError(
            f"{name} must be on {device} like the other arguments, not {tensor.device}"
        )


def autocast(tensor: Tensor) -> Tensor:
    """Cast as autocast does for a matrix product. Anything else is left for `check_tensor`."""
    if isinstance(tensor, Tensor) and tensor.dtype in FLOATS[:3]:
        device = tensor.device.type
        if device in ("cpu", "cuda") and torch.is_autocast_enabled(device):
            return tensor.to(torch.get_autocast_dtype(device))
    return tensor
