"""The grouped 3×3 convolution inside WGI fusion, and the weight gradient of any convolution there.

Feature maps are dense (B, H, W, C). Groups narrower than a tensor-core tile share one, with zeros
between them in the weights.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from .runtime import (
    LAUNCH,
    block_for,
    block_of_image,
    ceil_div,
    dot_precision,
    launch,
    load_tile,
    store_tile,
)

# By what is multiplied: pixels per tile, most channels per tile.
TILES = {"half": (64, 64), "tf32": (64, 32), "tf32x3": (32, 32)}
WEIGHT_GRADIENT_PROGRAMS = 1024  # a few for each multiprocessor of the largest GPUs


@triton.jit
def _neighbours(
    pixels: tl.tensor, has_pixel: tl.tensor, tap: tl.tensor, height: tl.tensor, width: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """The step to what `tap` reads for each pixel of an image, and whether that is inside it."""
    down = tap // 3 - 1
    right = tap % 3 - 1
    y = pixels // width + down
    x = pixels % width + right
    return down * width + right, has_pixel & (y >= 0) & (y < height) & (x >= 0) & (x < width)


@triton.jit
def convolve_tile(
    source: tl.tensor,
    taps: tl.tensor,
    image: tl.tensor,
    pixels: tl.tensor,
    first_channel: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    CHANNELS: tl.constexpr,
    GROUP: tl.constexpr,
    SPAN: tl.constexpr,
    PIXELS: tl.constexpr,
    BLOCK: tl.constexpr,
    PRECISION: tl.constexpr,
    TRANSPOSED: tl.constexpr = False,
) -> tl.tensor:
    """BLOCK channels of the convolution at `pixels`, in fp32. `taps` is from `arrange_taps`.

    The TRANSPOSED convolution has the taps reversed, and inputs and outputs exchanged.
    """
    outputs = first_channel + tl.arange(0, BLOCK)
    rows = image * height * width + pixels
    total = tl.zeros((PIXELS, BLOCK), tl.float32)
    for step in range(9 * SPAN):
        tap = step // SPAN
        inputs = first_channel // GROUP * GROUP + step % SPAN * BLOCK + tl.arange(0, BLOCK)
        shift, inside = _neighbours(pixels, pixels < height * width, tap, height, width)
        values = load_tile(source, rows + shift, inside, inputs, CHANNELS)
        linked = ((inputs // GROUP)[:, None] == (outputs // GROUP)[None, :]) & (outputs < CHANNELS)[
            None, :
        ]
        if TRANSPOSED:
            offsets = ((8 - tap) * GROUP + outputs % GROUP)[None, :] * CHANNELS + inputs[:, None]
        else:
            offsets = (tap * GROUP + inputs % GROUP)[:, None] * CHANNELS + outputs[None, :]
        weights = tl.load(taps + offsets, mask=linked, other=0.0)
        total = tl.dot(values, weights, total, input_precision=PRECISION)
    return total


@triton.jit
def _input_gradient_kernel(
    source: tl.tensor,
    taps: tl.tensor,
    out: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    CHANNELS: tl.constexpr,
    GROUP: tl.constexpr,
    SPAN: tl.constexpr,
    PIXELS: tl.constexpr,
    BLOCK: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    area = height * width
    image, pixels = block_of_image(tl.program_id(0), area, PIXELS)
    first = tl.program_id(1) * BLOCK
    values = convolve_tile(
        source,
        taps,
        image,
        pixels,
        first,
        height,
        width,
        CHANNELS,
        GROUP,
        SPAN,
        PIXELS,
        BLOCK,
        PRECISION,
        TRANSPOSED=True,
    )
    store_tile(
        out, image * area + pixels, pixels < area, first + tl.arange(0, BLOCK), CHANNELS, values
    )


@triton.jit
def mix_columns(channels: tl.tensor, half: tl.tensor, GROUP: tl.constexpr) -> tl.tensor:
    """Where the mix reads these channels of RGB (half 0) or depth (1), whose groups alternate."""
    return (channels // GROUP * 2 + half) * GROUP + channels % GROUP


@triton.jit
def _weight_gradient_kernel(
    grad_out: tl.tensor,
    source: tl.tensor,
    second: tl.tensor,
    partials: tl.tensor,
    row_count: tl.tensor,
    rows_per_part: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    OUTPUTS: tl.constexpr,
    INPUTS: tl.constexpr,
    GROUP: tl.constexpr,
    PIXELS: tl.constexpr,
    BLOCK: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """One tile of one tap, or of one of the mix's two maps, over part of the batch's pixels."""
    first_output = tl.program_id(1) * BLOCK
    if second is None:
        tap = tl.program_id(0) % 9
        first_input = first_output // GROUP * GROUP + tl.program_id(0) // 9 * BLOCK
    else:
        half = tl.program_id(0) % 2
        first_input = tl.program_id(0) // 2 * BLOCK
        if half == 1:
            source = second
    outputs = first_output + tl.arange(0, BLOCK)
    inputs = first_input + tl.arange(0, BLOCK)
    part = tl.program_id(2).to(tl.int64)

    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(0, rows_per_part, PIXELS):
        first_row = part * rows_per_part + start
        rows = first_row + tl.arange(0, PIXELS)
        has_row = rows < row_count
        if second is not None:
            values = load_tile(source, rows, has_row, inputs, INPUTS)
        else:
            area = height * width
            pixels = ((first_row % area).to(tl.int32) + tl.arange(0, PIXELS)) % area
            shift, inside = _neighbours(pixels, has_row, tap, height, width)
            values = load_tile(source, rows + shift, inside, inputs, INPUTS)
        grads = load_tile(grad_out, rows, has_row, outputs, OUTPUTS)
        total = tl.dot(tl.trans(grads), values, total, input_precision=PRECISION)

    weight_rows, has_output = (part * OUTPUTS + outputs)[:, None], (outputs < OUTPUTS)[:, None]
    if second is None:
        offsets = (weight_rows * GROUP + (inputs % GROUP)[None, :]) * 9 + tap
        is_weight = (outputs // GROUP)[:, None] == (inputs // GROUP)[None, :]
    else:
        offsets = weight_rows * (2 * INPUTS) + mix_columns(inputs, half, GROUP)[None, :]
        is_weight = (inputs < INPUTS)[None, :]
    tl.store(partials + offsets, total, mask=has_output & is_weight)


def _span(group: int, block: int) -> int:
    """How many blocks of input channels, from the start of a group, one block of outputs reads."""
    if group % block == 0 or block % group == 0:
        return ceil_div(group, block)
    return ceil_div(block + 2 * (group - 1), block)


def tile_constants(features: Tensor, group: int) -> dict[str, Any]:
    """The constants of `convolve_tile`, with the launch options."""
    precision = dot_precision(torch.backends.cudnn.conv)  # type: ignore[attr-defined]
    pixels, most_channels = TILES[precision if features.dtype == torch.float32 else "half"]
    block = block_for(group, most_channels)
    return {
        "CHANNELS": features.shape[3],
        "GROUP": group,
        "SPAN": _span(group, block),
        "PIXELS": pixels,
        "BLOCK": block,
        "PRECISION": precision,
        **LAUNCH,
    }


def arrange_taps(weight: Tensor) -> Tensor:
    """(C, g, 3, 3) -> (3, 3, g inputs, C outputs)."""
    return weight.permute(2, 3, 1, 0).contiguous()


def input_gradient(grad_out: Tensor, taps: Tensor, grad_input: Tensor) -> None:
    constants = tile_constants(grad_out, taps.shape[2])
    batch, height, width, channels = grad_out.shape
    blocks = ceil_div(height * width, constants["PIXELS"])
    grid = (batch * blocks, ceil_div(channels, constants["BLOCK"]))
    launch(_input_gradient_kernel, grid, grad_out, taps, grad_input, height, width, **constants)


def weight_gradient(grad_out: Tensor, source: Tensor, second: Tensor | None, group: int) -> Tensor:
    """In fp32, of the grouped 3×3 of `source`; or of the 1×1 mix of it and a `second` map."""
    batch, height, width, inputs = source.shape
    outputs, row_count = grad_out.shape[3], batch * height * width
    shared = tile_constants(source, group if second is None else inputs)
    block, pixels = shared["BLOCK"], shared["PIXELS"]
    shape = (outputs, group, 3, 3) if second is None else (outputs, 2 * inputs, 1, 1)
    across = 9 * shared["SPAN"] if second is None else 2 * ceil_div(inputs, block)
    tiles = (across, ceil_div(outputs, block))
    wanted_parts = ceil_div(WEIGHT_GRADIENT_PROGRAMS, tiles[0] * tiles[1])
    rows_per_part = ceil_div(row_count, wanted_parts * pixels) * pixels
    parts = ceil_div(row_count, rows_per_part)
    partials = source.new_empty((parts, *shape), dtype=torch.float32)
    launch(
        _weight_gradient_kernel,
        (*tiles, parts),
        *(grad_out, source, second, partials, row_count, rows_per_part, height, width),
        *(outputs, inputs, group, pixels, block, shared["PRECISION"]),
        **LAUNCH,
    )
    return partials.sum(dim=0)
