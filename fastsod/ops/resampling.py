"""Bilinear resizing, and a 3×3 convolution's taps resized, shifted and summed."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from fastsod.backend import current_backend
from fastsod.ops.dispatch import launch
from fastsod.ops.maps import dense_map, is_bfloat, runs_kernel
from fastsod.ops.registration import constant_when_compiled, register
from fastsod.tensors import empty_map

FEWEST_CHANNELS = 8  # The kernel's vectors run along them.
_matrices: dict[tuple[Any, ...], Tensor] = {}


def resize(features: Tensor, size: Sequence[int], align_corners: bool = False) -> Tensor:
    """Bilinear resizing that leaves a map of the right size alone."""
    if tuple(features.shape[2:]) == tuple(size):
        return features
    if runs_kernel(features) and features.shape[1] >= FEWEST_CHANNELS:
        return _op(dense_map(features), list(size), 1, align_corners, False, current_backend())  # type: ignore[no-any-return]
    return F.interpolate(features, tuple(size), mode="bilinear", align_corners=align_corners)


def sum_resized_taps(taps: Tensor, size: Sequence[int], align_corners: bool) -> Tensor:
    """A 3×3 convolution of a resized map, from the products of its taps with the map as it was.

    `taps` is (B, C, 3h, 3w): a 3×3 block of products for each pixel.
    """
    if runs_kernel(taps):
        return _op(dense_map(taps), list(size), 3, align_corners, False, current_backend())  # type: ignore[no-any-return]
    down, across = (
        _matrix_like(count // 3, length, align_corners, taps.device, taps.dtype)
        for count, length in zip(taps.shape[2:], size, strict=True)
    )
    rows = down @ taps.permute(0, 2, 3, 1).flatten(2)  # (B, H, 3w·C)
    return (across @ torch.unflatten(rows, 2, (taps.shape[3], -1))).permute(0, 3, 1, 2)


@constant_when_compiled
def _matrix_like(
    count: int, length: int, align_corners: bool, device: torch.device, dtype: torch.dtype
) -> Tensor:
    key = (count, length, align_corners, device, dtype)
    if key in _matrices:
        return _matrices[key]
    with torch.inference_mode(False):  # Autograd may save it later.
        matrix = _matrix(count, length, 3, align_corners).to(device, dtype)
    if type(matrix) is Tensor:  # and not a tracer's stand-in
        _matrices[key] = matrix
    return matrix


def _matrix(count: int, length: int, side: int, align_corners: bool) -> Tensor:
    """(length, count · side): resizing along one axis, shifted for each of `side` taps."""
    impulses = torch.eye(count, dtype=torch.float64, device="cpu")[None, :, None]
    resized = F.interpolate(impulses, (1, length), mode="bilinear", align_corners=align_corners)
    padded = F.pad(resized[0, :, 0], (side // 2, side // 2))
    return torch.stack([padded[:, at : at + length] for at in range(side)], 1).flatten(0, 1).T


@lru_cache(256)
def _taps(
    count: int, length: int, side: int, align_corners: bool, is_transposed: bool
) -> list[Tensor]:
    """Taps in csrc/cpu/kernels.h, from `count` places to `length`."""
    if is_transposed:
        count, length = length, count
    matrix = _matrix(count // side, length, side, align_corners)
    matrix = matrix.T if is_transposed else matrix
    rows, sources = matrix.nonzero(as_tuple=True)
    starts = F.pad(matrix.count_nonzero(dim=1).cumsum(0), (1, 0))
    return [starts, sources.contiguous(), matrix[rows, sources].float()]


def _resample(
    features: Tensor,
    size: list[int],
    side: int,
    align_corners: bool,
    is_transposed: bool,
    backend: str,
) -> Tensor:
    out = _outputs(features, size)
    axes = [
        _taps(*pair, side, align_corners, is_transposed)
        for pair in zip(features.shape[2:], size, strict=True)
    ]
    addresses = ([part.data_ptr() for part in taps] for taps in axes)
    sizes = (*features.shape[:2], is_bfloat(features), *features.shape[2:], *size)
    launch("resample", backend, out.device, features, *addresses, out, sizes)
    return out


def _outputs(features: Tensor, size: list[int], *_: Any) -> Tensor:
    return empty_map(features, features.shape[1], size)


def _save(ctx: Any, inputs: tuple[Any, ...], _: Any) -> None:
    features, _, side, align_corners, is_transposed, backend = inputs
    ctx.opposite = (list(features.shape[2:]), side, align_corners, not is_transposed, backend)


def _differentiate(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
    return _op(dense_map(grad_out), *ctx.opposite), *[None] * 5


_op = register("resample", _resample, _outputs, (_save, _differentiate))
