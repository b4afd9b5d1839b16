"""The grouped 3×3 convolution inside WGI fusion, and its two gradients.

Feature maps are dense (B, H, W, C). Groups narrower than a tensor-core tile share one, with zeros
between them in the weights.
"""

from functools import cache

import torch
import triton
import triton.language as tl
from torch import Tensor

from .runtime import (
    add_product,
    block_for,
    block_of_image,
    ceil_div,
    launch,
    launch_options,
    load_row,
    load_tile,
)

# By precision: strips of pixels in a tile, their height, most channels, warps, pipeline stages.
TILES = {"half": (128, 2, 32, 4, 3), "tf32": (64, 2, 32, 4, 2), "tf32x3": (64, 1, 32, 4, 2)}
# The same for the weights' gradient: pixels in a step, most channels, warps, stages, programs.
GRADIENT_TILES = {
    "half": (128, 16, 4, 3, 264),
    "tf32": (32, 16, 4, 2, 528),
    "tf32x3": (32, 16, 4, 2, 528),
}


@triton.jit
def _first_input(
    block: tl.tensor, part: tl.tensor, GROUP: tl.constexpr, BLOCK: tl.constexpr
) -> tl.tensor:
    """Of one of the blocks of input channels that a block of outputs reads."""
    return (block * BLOCK // GROUP * GROUP // BLOCK + part) * BLOCK


@cache
def _span(channels: int, group: int, block: int) -> int:
    """The most blocks of input channels that a block of outputs reads."""
    return max(
        ceil_div(ceil_div(min(first + block, channels), group) * group, block)
        - first // group * group // block
        for first in range(0, channels, block)
    )


@triton.jit(
    do_not_specialize=["weight", "output_stride", "input_stride", "down_stride", "right_stride"]
)
def _pack_kernel(
    weight: tl.tensor,
    taps: tl.tensor,
    output_stride: tl.tensor,
    input_stride: tl.tensor,
    down_stride: tl.tensor,
    right_stride: tl.tensor,
    CHANNELS: tl.constexpr,
    GROUP: tl.constexpr,
    SPAN: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    pair, tap, is_transposed = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    lines = tl.arange(0, BLOCK)
    outputs = (pair // SPAN * BLOCK + lines)[None, :]
    inputs = (_first_input(pair // SPAN, pair % SPAN, GROUP, BLOCK) + lines)[:, None]
    offsets = tl.where(
        is_transposed == 1,
        inputs * output_stride + outputs % GROUP * input_stride,
        outputs * output_stride + inputs % GROUP * input_stride,
    )
    own_tap = tl.where(is_transposed == 1, 8 - tap, tap)
    offsets += own_tap // 3 * down_stride + own_tap % 3 * right_stride
    is_linked = (inputs // GROUP == outputs // GROUP) & (outputs < CHANNELS)
    tile = (is_transposed * tl.num_programs(0) + pair) * 9 + tap
    targets = taps + (tile * BLOCK + lines[:, None]) * BLOCK + lines[None, :]
    tl.store(targets, tl.load(weight + offsets, mask=is_linked, other=0.0))


@triton.jit(do_not_specialize=["height", "width"])
def _convolve_kernel(
    source: tl.tensor,
    taps: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    sums: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    CHANNELS: tl.constexpr,
    GROUP: tl.constexpr,
    SPAN: tl.constexpr,
    STRIPS: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """Each line of a tile is a strip of ROWS pixels down the image, with BLOCK channels for each.

    A strip reads ROWS + 2 rows, where its pixels one by one would read 3 × ROWS.
    """
    # Neighbouring programs take the same pixels, so that they share cache lines.
    BLOCKS: tl.constexpr = (CHANNELS + BLOCK - 1) // BLOCK
    tile, block = tl.program_id(0) // BLOCKS, tl.program_id(0) % BLOCKS
    image, strips = block_of_image(tile, tl.cdiv(height, ROWS) * width, STRIPS)
    top, x = strips // width * ROWS, strips % width
    corners = (image * height + top) * width + x
    lines, columns = tl.arange(0, BLOCK), tl.arange(0, ROWS * BLOCK)
    below, outputs = columns // BLOCK, block * BLOCK + columns % BLOCK
    taps += block * SPAN * 9 * BLOCK * BLOCK + lines[:, None] * BLOCK + (columns % BLOCK)[None, :]

    total = tl.zeros((STRIPS, ROWS * BLOCK), tl.float32)
    for step in range(SPAN * (ROWS + 2) * 3):
        part, row, across = step // (3 * ROWS + 6), step // 3 % (ROWS + 2), step % 3
        inside = (
            (top + row >= 1) & (top + row <= height) & (x + across >= 1) & (x + across <= width)
        )
        pixels = corners + ((row - 1) * width + across - 1)
        inputs = _first_input(block, part, GROUP, BLOCK) + lines
        values = load_tile(source, pixels, inside, inputs, CHANNELS)
        down = (row - below)[None, :]
        weights = tl.load(
            taps + (part * 9 + down * 3 + across) * (BLOCK * BLOCK),
            mask=(down >= 0) & (down < 3),
            other=0.0,
        )
        total = add_product(total, values, weights, PRECISION)

    inside = (top[:, None] + below[None, :] < height) & (outputs < CHANNELS)[None, :]
    if bias is not None:
        total += load_row(bias, outputs, CHANNELS)
        own_sums = sums + (tile.to(tl.int64) * ROWS + below) * CHANNELS + outputs
        tl.store(own_sums, tl.sum(tl.where(inside, total, 0.0), axis=0), mask=outputs < CHANNELS)
    offsets = (corners[:, None] + (below * width)[None, :]) * CHANNELS + outputs[None, :]
    tl.store(out + offsets, total.to(out.dtype.element_ty), mask=inside)


@triton.jit(do_not_specialize=["pixel_count", "pixels_per_part", "height", "width"])
def _weight_gradient_kernel(
    grad_out: tl.tensor,
    source: tl.tensor,
    partials: tl.tensor,
    pixel_count: tl.tensor,
    pixels_per_part: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    CHANNELS: tl.constexpr,
    GROUP: tl.constexpr,
    SPAN: tl.constexpr,
    PIXELS: tl.constexpr,
    BLOCK: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """All nine taps from one product: the gradient at three rows by the source at three columns.

    A tile's sides are powers of two, so each has room for a fourth shift, which stays empty.
    """
    block, part = tl.program_id(0) // SPAN, tl.program_id(1)
    columns = tl.arange(0, 4 * BLOCK)
    shifts, outputs = columns // BLOCK - 1, block * BLOCK + columns % BLOCK
    inputs = _first_input(block, tl.program_id(0) % SPAN, GROUP, BLOCK) + columns % BLOCK
    has_output, has_input = (shifts < 2) & (outputs < CHANNELS), (shifts < 2) & (inputs < CHANNELS)
    grad_out += (outputs - (shifts * width).to(tl.int64) * CHANNELS)[None, :]
    source += (inputs + shifts * CHANNELS)[None, :]

    total = tl.zeros((4 * BLOCK, 4 * BLOCK), tl.float32)
    for start in range(0, pixels_per_part, PIXELS):
        pixels = (part * pixels_per_part + start + tl.arange(0, PIXELS))[:, None]
        y, x = pixels // width % height - shifts[None, :], pixels % width + shifts[None, :]
        offsets, has_pixel = pixels.to(tl.int64) * CHANNELS, pixels < pixel_count
        has_grad = has_pixel & (y >= 0) & (y < height) & has_output[None, :]
        has_value = has_pixel & (x >= 0) & (x < width) & has_input[None, :]
        grads = tl.load(grad_out + offsets, mask=has_grad, other=0.0)
        values = tl.load(source + offsets, mask=has_value, other=0.0)
        total = add_product(total, tl.trans(grads), values, PRECISION)

    lines = ((part.to(tl.int64) * CHANNELS + outputs) * 3 + shifts + 1) * 3 * GROUP
    targets = partials + lines[:, None] + ((shifts + 1) * GROUP + inputs % GROUP)[None, :]
    is_linked = (outputs // GROUP)[:, None] == (inputs // GROUP)[None, :]
    tl.store(targets, total, mask=is_linked & has_output[:, None] & has_input[None, :])


def _block(channels: int, precision: str) -> int:
    return block_for(channels, TILES[precision][2])


def pack(weight: Tensor, precision: str, with_transpose: bool) -> Tensor:
    """(C, g, 3, 3) as the tiles that `convolve` multiplies by; then those of its transpose."""
    channels, group = weight.shape[:2]
    block = _block(channels, precision)
    span = _span(channels, group, block)
    grid = (ceil_div(channels, block) * span, 9, 1 + with_transpose)
    taps = weight.new_empty((grid[2], grid[0], 9, block, block))
    launch(_pack_kernel, grid, weight, taps, *weight.stride(), channels, group, span, block)
    return taps


def convolve(
    source: Tensor, taps: Tensor, bias: Tensor | None, out: Tensor, group: int, precision: str
) -> Tensor:
    """Fill `out`. With a bias, returns (B, parts, C) in fp32: its sums over parts of each image."""
    batch, height, width, channels = source.shape
    (strips, rows, _, warps, stages), block = TILES[precision], _block(channels, precision)
    tiles = ceil_div(ceil_div(height, rows) * width, strips)
    parts = 0 if bias is None else tiles * rows
    sums = source.new_empty((batch, parts, channels), dtype=torch.float32)
    launch(
        _convolve_kernel,
        (batch * tiles * ceil_div(channels, block),),
        *(source, taps, bias, out, None if bias is None else sums, height, width),
        *(channels, group, _span(channels, group, block), strips, rows, block, precision),
        **launch_options(warps, stages),
    )
    return sums


def weight_gradient(grad_out: Tensor, source: Tensor, group: int, precision: str) -> Tensor:
    """(parts, C, 3, 3, g) in fp32, to be summed over its parts."""
    batch, height, width, channels = source.shape
    pixels, most_channels, warps, stages, programs = GRADIENT_TILES[precision]
    block, count = block_for(group, most_channels), batch * height * width
    span = _span(channels, group, block)
    tiles = ceil_div(channels, block) * span
    per_part = ceil_div(count, max(programs // tiles, 1) * pixels) * pixels
    parts = ceil_div(count, per_part)
    partials = source.new_empty((parts, channels, 3, 3, group), dtype=torch.float32)
    launch(
        _weight_gradient_kernel,
        (tiles, parts),
        *(grad_out, source, partials, count, per_part, height, width),
        *(channels, group, span, pixels, block, precision),
        **launch_options(warps, stages),
    )
    return partials
