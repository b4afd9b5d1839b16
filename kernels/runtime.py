"""Launching, dot precision and tile access: what the Triton kernels share."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from fastsod.support.errors import KernelUnavailableError

IS_INTERPRETED = triton.knobs.runtime.interpret
SMALLEST_DOT = 16  # the least side of a tensor-core product
# For kernels that multiply. Without `maxnreg`, ptxas may spill a little to raise occupancy.
LAUNCH = {"num_warps": 8, "num_stages": 2, "maxnreg": 255}


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **options: Any) -> None:
    """Run `kernel` on the device of its first tensor, and on that device's current stream."""
    first: Tensor = arguments[0]
    if IS_INTERPRETED and first.dtype == torch.bfloat16:
        raise KernelUnavailableError("Triton's interpreter computes bf16 wrongly; use fp16 or fp32")
    if not first.is_cuda and not IS_INTERPRETED:
        raise KernelUnavailableError(
            "Triton runs CPU tensors only if TRITON_INTERPRET=1 is set first"
        )
    with torch.cuda.device(first.get_device()):
        kernel[grid](*arguments, **options)


def dot_precision(settings: Any) -> str:
    """How to multiply fp32 under one of torch's TF32 settings. Other dtypes ignore it."""
    return "tf32" if settings.fp32_precision == "tf32" else "tf32x3"


def ceil_div(count: int, size: int) -> int:
    """Triton's own helpers take microseconds when called from Python."""
    return -(-count // size)


def power_of_two(width: int) -> int:
    return 1 << (width - 1).bit_length()


def block_for(width: int, largest: int) -> int:
    """The tile side that covers `width`, or as much of it as `largest` allows."""
    return max(SMALLEST_DOT, min(largest, power_of_two(width)))


@triton.jit
def load_tile(
    matrix: tl.tensor, rows: tl.tensor, has_row: tl.tensor, columns: tl.tensor, WIDTH: tl.constexpr
) -> tl.tensor:
    """Part of a dense matrix WIDTH wide, with zeros for what lies outside it."""
    offsets = rows.to(tl.int64)[:, None] * WIDTH + columns[None, :]
    return tl.load(matrix + offsets, mask=has_row[:, None] & (columns < WIDTH)[None, :], other=0.0)


@triton.jit
def store_tile(
    matrix: tl.tensor,
    rows: tl.tensor,
    has_row: tl.tensor,
    columns: tl.tensor,
    WIDTH: tl.constexpr,
    values: tl.tensor,
) -> None:
    offsets = rows.to(tl.int64)[:, None] * WIDTH + columns[None, :]
    inside = has_row[:, None] & (columns < WIDTH)[None, :]
    tl.store(matrix + offsets, values.to(matrix.dtype.element_ty), mask=inside)


@triton.jit
def load_row(vector: tl.tensor, columns: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    """Part of a vector in fp32, shaped to broadcast down a tile."""
    return tl.load(vector + columns, mask=columns < WIDTH, other=0.0).to(tl.float32)[None, :]


@triton.jit
def block_of_image(
    program: tl.tensor, count: tl.tensor, BLOCK: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """The image, and the BLOCK of its `count` rows, that a program number stands for."""
    blocks = tl.cdiv(count, BLOCK)
    return (program // blocks).to(tl.int64), program % blocks * BLOCK + tl.arange(0, BLOCK)
