"""Launching, dot precision and tile access: what the Triton kernels share.

A kernel is compiled for its dtype and its channel counts alone. Lengths are never specialised on,
and tensors are aligned, so the code that is checked on a small input is the code for all sizes.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from fastsod.support.errors import KernelUnavailableError

IS_INTERPRETED = triton.knobs.runtime.interpret
SMALLEST_DOT = 16  # the least side of a tensor-core product
ALIGNMENT = 16  # bytes, of the widest load


def launch_options(warps: int, stages: int) -> dict[str, int]:
    """Without `maxnreg`, ptxas may spill a little to raise occupancy."""
    return {"num_warps": warps, "num_stages": stages, "maxnreg": 255}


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
        kernel[grid](*arguments, enable_fp_fusion=True, **options)


def dense(tensor: Tensor) -> Tensor:
    """Contiguous and aligned."""
    tensor = tensor.contiguous()
    return tensor.clone() if tensor.data_ptr() % ALIGNMENT else tensor


def ceil_div(count: int, size: int) -> int:
    """Triton's own helpers take microseconds when called from Python."""
    return -(-count // size)


def power_of_two(width: int) -> int:
    return 1 << (width - 1).bit_length()


def block_for(width: int, largest: int) -> int:
    """The tile side that covers `width`, or as much of it as `largest` allows."""
    return max(SMALLEST_DOT, min(largest, power_of_two(width)))


@triton.jit
def _nearest_tf32(values: tl.tensor) -> tl.tensor:
    """Tensor cores cut the last 13 bits off, which would shrink every product. Torch rounds."""
    bits = (values.to(tl.int32, bitcast=True) + 0x1000) & -0x2000
    return tl.where(values == values, bits.to(tl.float32, bitcast=True), values)


@triton.jit
def add_product(
    total: tl.tensor, left: tl.tensor, right: tl.tensor, PRECISION: tl.constexpr
) -> tl.tensor:
    """total + left @ right. A loop may do this once for each total: Triton's pipelining of two
    products into one accumulator gives wrong results on Blackwell."""
    if PRECISION == "tf32":
        return tl.dot(_nearest_tf32(left), _nearest_tf32(right), total, input_precision="tf32")
    elif PRECISION == "tf32x3":  # noqa: RET505  (Triton compiles whatever follows a return.)
        return tl.dot(left, right, total, input_precision="tf32x3")
    else:
        return tl.dot(left, right, total)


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
