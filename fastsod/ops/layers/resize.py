"""Resizing, as a sparse linear map down a map and another across it. So are its gradient, and a
3×3 convolution's taps resized, shifted and summed."""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional as F

from fastsod.native.structs import ResampleSizes, Taps
from fastsod.ops.dispatch import REFERENCE, choose_backend, launch
from fastsod.ops.layers.maps import dense_map, is_bfloat, not_a_map, size_of
from fastsod.ops.registry import (
    Context,
    in_forward_mode,
    overridable,
    register,
)
from fastsod.ops.tensors import empty_map, needs_grad

MODES = ("bilinear", "nearest", "nearest-exact")
FEWEST_CHANNELS = 8  # The kernel's vectors run along them.
LONGEST_AXIS = 4096  # Its weights are found from a square matrix.
_matrices: dict[tuple[object, ...], Tensor] = {}

Scale = float | Sequence[float] | None


def _both(value: float | Sequence[float]) -> Sequence[float]:
    return value if isinstance(value, Sequence) else (value, value)


def target_size(features: Tensor, size: Scale, scale_factor: Scale) -> list[int] | None:
    """None where a fractional scale, and not the sizes, would decide where pixels are taken."""
    if size is not None and scale_factor is None:
        return [int(length) for length in _both(size)]
    if size is not None or scale_factor is None or any(scale % 1 for scale in _both(scale_factor)):
        return None
    return [
        n * int(scale) for n, scale in zip(features.shape[2:], _both(scale_factor), strict=False)
    ]


def interpolate(
    features: Tensor,
    size: Scale = None,
    scale_factor: Scale = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    *,
    may_alias: bool = False,
) -> Tensor:
    """F.interpolate: (B, C, H, W) -> (B, C, H', W').

    With `may_alias`, a map that has the size already is returned as it is.
    """
    target = target_size(features, size, scale_factor) or []
    if may_alias and target and target == list(features.shape[2:]):
        return features
    unsupported = not_a_map(features)
    if not (
        is_known := mode in MODES
        and (mode == "bilinear" or align_corners is None)
        and features.ndim == 4
        and len(target) == 2
        and 0 < min(target) <= max(*target, *features.shape[2:]) <= LONGEST_AXIS
    ):
        unsupported = "it is not bilinear or nearest, to a size or by a whole factor"
    elif not unsupported and features.shape[1] < FEWEST_CHANNELS:
        unsupported = "PyTorch is as fast for so few channels"
    if (backend := choose_backend("resize", features, unsupported)) == REFERENCE:
        if features.is_cuda and is_known and mode == "bilinear" and not in_forward_mode():
            return resize_by_gathering(features, target, bool(align_corners))
        return F.interpolate(features, size, scale_factor, mode, align_corners)  # type: ignore[arg-type]
    out: Tensor = _op(features, target, 1, mode, bool(align_corners), False, backend)
    return out


class _GatheringResize(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(
        features: Tensor, size: list[int], align_corners: bool, _down: object, _across: object
    ) -> Tensor:
        # A GPU's autocast would give fp32, and every map that this is added or joined to as well.
        with torch.autocast(features.device.type, enabled=False):
            out: Tensor = F.interpolate(features, size, None, "bilinear", align_corners)
        return out

    @staticmethod
    def setup_context(ctx: Context, inputs: tuple[Tensor, ...], _: Tensor) -> None:
        ctx.save_for_backward(*inputs[3:])

    @staticmethod
    def backward(ctx: Context, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        (down, across), (batch, channels, _, width) = ctx.saved_tensors, grad_out.shape
        with torch.autocast(grad_out.device.type, enabled=False):
            pixels = grad_out.permute(0, 2, 3, 1).reshape(batch, len(down), width * channels)
            rows = torch.bmm(down.T.expand(batch, -1, -1), pixels).view(-1, width, channels)
            if channels == 1:
                grad = rows[..., 0] @ across
            else:
                grad = torch.bmm(across.T.expand(len(rows), -1, -1), rows)
        grad = grad.view(batch, down.shape[1], across.shape[1], channels)
        return grad.permute(0, 3, 1, 2), None, None, None, None


def resize_by_gathering(features: Tensor, size: list[int], align_corners: bool) -> Tensor:
    """Bilinear, in the map's own dtype. Its gradient is two matrix products.

    Torch's own scatters with atomic additions, which are slow, unordered, and rounded one by one.
    """
    if not needs_grad(features):
        return _GatheringResize.forward(features, size, align_corners, None, None)
    down, across = (
        _matrix_like(count, length, 1, align_corners, features.device, features.dtype)
        for count, length in zip(features.shape[2:], size, strict=True)
    )
    out: Tensor = _GatheringResize.apply(features, size, align_corners, down, across)
    return out


@overridable
def sum_resized_taps_reference(taps: Tensor, size: Sequence[int], align_corners: bool) -> Tensor:
    """A 3×3 convolution of a resized map, from the products of its taps with the map as it was.

    `taps` is (B, C, 3h, 3w): a 3×3 block of products for each pixel. The result is (B, C, *size).
    """
    down, across = (
        _matrix_like(count // 3, length, 3, align_corners, taps.device, taps.dtype)
        for count, length in zip(taps.shape[2:], size, strict=True)
    )
    rows = down @ taps.permute(0, 2, 3, 1).flatten(2)  # (B, H, 3w·C)
    return (across @ torch.unflatten(rows, 2, (taps.shape[3], -1))).permute(0, 3, 1, 2)


def sum_resized_taps(taps: Tensor, size: Sequence[int], align_corners: bool) -> Tensor:
    """`sum_resized_taps_reference`, in one pass."""
    if (backend := choose_backend("resize", taps, not_a_map(taps))) == REFERENCE:
        return sum_resized_taps_reference(taps, size, align_corners)
    out: Tensor = _op(taps, list(size), 3, "bilinear", align_corners, False, backend)
    return out


def _matrix_like(
    count: int,
    length: int,
    side: int,
    align_corners: bool,
    device: torch.device,
    dtype: torch.dtype,
) -> Tensor:
    if torch.compiler.is_compiling():  # It is then a small kernel in the graph.
        return axis_matrix(count, length, side, "bilinear", align_corners, device).to(dtype)
    key = (count, length, side, align_corners, device, dtype)
    if key in _matrices:
        return _matrices[key]
    with torch.inference_mode(False):  # Autograd may save it later.
        matrix = axis_matrix(count, length, side, "bilinear", align_corners).to(device, dtype)
    if type(matrix) is Tensor:  # and not a tracer's stand-in
        _matrices[key] = matrix
    return matrix


def axis_matrix(
    count: int,
    length: int,
    side: int,
    mode: str,
    align_corners: bool,
    device: torch.device | str = "cpu",
) -> Tensor:
    """(length, count · side): resizing along one axis, shifted for each of `side` taps."""
    # Which pixel is nearest can turn on a rounding, so that is worked out as for an fp32 map.
    dtype = torch.float64 if mode == "bilinear" else torch.float32
    impulses = torch.eye(count, dtype=dtype, device=device)[None, :, None]
    resized = F.interpolate(impulses, (1, length), mode=mode, align_corners=align_corners or None)
    padded = F.pad(resized[0, :, 0], (side // 2, side // 2))
    return torch.stack([padded[:, at : at + length] for at in range(side)], 1).flatten(0, 1).T


@lru_cache(256)
def _taps(
    count: int, length: int, side: int, mode: str, align_corners: bool, is_transposed: bool
) -> Taps:
    """From `count` places to `length`."""
    if is_transposed:
        count, length = length, count
    matrix = axis_matrix(count // side, length, side, mode, align_corners)
    return Taps(*compressed(matrix.T if is_transposed else matrix))


def compressed(matrix: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Where each row starts, and the columns and the values that are not zero."""
    rows, sources = matrix.nonzero(as_tuple=True)
    starts = F.pad(matrix.count_nonzero(dim=1).cumsum(0), (1, 0))
    return starts, sources.contiguous(), matrix[rows, sources].float()


def _resample(
    features: Tensor,
    size: list[int],
    side: int,
    mode: str,
    align_corners: bool,
    is_transposed: bool,
    backend: str,
) -> Tensor:
    out = _outputs(features, size)
    axes = [
        _taps(*pair, side, mode, align_corners, is_transposed)
        for pair in zip(features.shape[2:], size, strict=True)
    ]
    sizes = ResampleSizes(len(out), out.shape[1], is_bfloat(out), size_of(features), size_of(out))
    launch("resample", backend, out.device, dense_map(features), *axes, out, sizes)
    return out


def _outputs(features: Tensor, size: list[int], *_: object) -> Tensor:
    return empty_map(features, features.shape[1], size)


def _save(ctx: Context, inputs: tuple[Tensor, ...], _: Tensor) -> None:
    features, _, *filter_settings, is_transposed, backend = inputs
    ctx.opposite = (list(features.shape[2:]), *filter_settings, not is_transposed, backend)


def _differentiate(ctx: Context, grad_out: Tensor) -> tuple[Tensor | None, ...]:
    return _op(grad_out, *ctx.opposite), *[None] * 6


_op = register("resample", _resample, _outputs, (_save, _differentiate))
