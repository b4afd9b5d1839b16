"""The grouped 3×3 convolution inside WGI fusion, and the weight gradient of any convolution there.

Feature maps are dense (B, H, W, C). Groups narrower than a tensor-core tile share one, with zeros
between them in the weights.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from .runtime import LAUNCH, block_for, block_of_image, dot_precision, launch, load_tile, store_tile

# By bytes per element: pixels per tile, most channels per tile.
TILES = {2: (64, 64), 4: (64, 32)}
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
) -> tl.tensor:
    """BLOCK channels of the convolution at `pixels`, in fp32. `taps` is from `arrange_taps`."""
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
        offsets = (tap * GROUP + inputs % GROUP)[:, None] * CHANNELS + outputs[None, :]
        weights = tl.load(taps + offsets, mask=linked, other=0.0)
        total = tl.dot(values, weights, total, input_precision=PRECISION)
    return total


@triton.jit
def _convolve_kernel(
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
    )
    store_tile(
        out, image * area + pixels, pixels < area, first + tl.arange(0, BLOCK), CHANNELS, values
    )


@triton.jit
def _weight_gradient_kernel(
    grad_out: tl.tensor,
    source: tl.tensor,
    partials: tl.tensor,
    row_count: tl.tensor,
    rows_per_part: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    OUTPUTS: tl.constexpr,
    INPUTS: tl.constexpr,
    GROUPS: tl.constexpr,
    TAPS: tl.constexpr,
    PIXELS: tl.constexpr,
    BLOCK: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """One tile of one tap, summed over one part of the batch's pixels."""
    OUT_GROUP: tl.constexpr = OUTPUTS // GROUPS
    IN_GROUP: tl.constexpr = INPUTS // GROUPS
    tap = tl.program_id(0) % TAPS
    first_output = tl.program_id(1) * BLOCK
    first_input = first_output // OUT_GROUP * IN_GROUP + tl.program_id(0) // TAPS * BLOCK
    outputs = first_output + tl.arange(0, BLOCK)
    inputs = first_input + tl.arange(0, BLOCK)
    part = tl.program_id(2).to(tl.int64)

    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(0, rows_per_part, PIXELS):
        first_row = part * rows_per_part + start
        rows = first_row + tl.arange(0, PIXELS)
        has_row = rows < row_count
        if TAPS == 1:
            values = load_tile(source, rows, has_row, inputs, INPUTS)
        else:
            area = height * width
            pixels = ((first_row % area).to(tl.int32) + tl.arange(0, PIXELS)) % area
            shift, inside = _neighbours(pixels, has_row, tap, height, width)
            values = load_tile(source, rows + shift, inside, inputs, INPUTS)
        grads = load_tile(grad_out, rows, has_row, outputs, OUTPUTS)
        total = tl.dot(tl.trans(grads), values, total, input_precision=PRECISION)

    linked = ((outputs // OUT_GROUP)[:, None] == (inputs // IN_GROUP)[None, :]) & (
        outputs < OUTPUTS
    )[:, None]
    offsets = ((part * OUTPUTS + outputs)[:, None] * IN_GROUP + (inputs % IN_GROUP)[None, :]) * TAPS
    tl.store(partials + offsets + tap, total, mask=linked)


def _span(group: int, block: int) -> int:
    """How many blocks of input channels, from the start of a group, one block of outputs reads."""
    if group % block == 0 or block % group == 0:
        return int(triton.cdiv(group, block))
    return int(triton.cdiv(block + 2 * (group - 1), block))


def tile_constants(features: Tensor, group: int) -> dict[str, Any]:
    """The constants of `convolve_tile`, with the launch options."""
    pixels, most_channels = TILES[features.element_size()]
    block = block_for(group, most_channels)
    return {
        "CHANNELS": features.shape[3],
        "GROUP": group,
        "SPAN": _span(group, block),
        "PIXELS": pixels,
        "BLOCK": block,
        "PRECISION": dot_precision(torch.backends.cudnn.conv),  # type: ignore[attr-defined]
        **LAUNCH,
    }


def pixel_blocks(features: Tensor) -> int:
    """How many tiles of pixels one image has."""
    return int(
        triton.cdiv(features.shape[1] * features.shape[2], TILES[features.element_size()][0])
    )


def arrange_taps(weight: Tensor, transposed: bool = False) -> Tensor:
    """(C, g, 3, 3) -> (9, g inputs, C outputs), of the convolution or of its transpose."""
    by_group = weight.view(-1, weight.shape[1], weight.shape[1], 9)
    if transposed:
        by_group = by_group.flip(3).transpose(1, 2)
    return by_group.permute(3, 2, 0, 1).contiguous()


def input_gradient(grad_out: Tensor, weight: Tensor) -> Tensor:
    constants = tile_constants(grad_out, weight.shape[1])
    batch, height, width, channels = grad_out.shape
    grid = (batch * pixel_blocks(grad_out), triton.cdiv(channels, constants["BLOCK"]))
    grad_input = torch.empty_like(grad_out)
    taps = arrange_taps(weight, transposed=True)
    launch(_convolve_kernel, grid, grad_out, taps, grad_input, height, width, **constants)
    return grad_input


def weight_gradient(grad_out: Tensor, source: Tensor, groups: int, kernel: int) -> Tensor:
    """In fp32, (outputs, inputs / groups, kernel, kernel). Groups need outputs = inputs."""
    batch, height, width, inputs = source.shape
    outputs, group, row_count = grad_out.shape[3], inputs // groups, batch * height * width
    shared = tile_constants(source, group)
    block, pixels = shared["BLOCK"], shared["PIXELS"]
    span = shared["SPAN"] if groups > 1 else triton.cdiv(inputs, block)
    tiles = (span * kernel**2, triton.cdiv(outputs, block))
    wanted_parts = triton.cdiv(WEIGHT_GRADIENT_PROGRAMS, tiles[0] * tiles[1])
    rows_per_part = triton.cdiv(row_count, wanted_parts * pixels) * pixels
    parts = triton.cdiv(row_count, rows_per_part)
    partials = source.new_empty((parts, outputs, group, kernel, kernel), dtype=torch.float32)
    launch(
        _weight_gradient_kernel,
        (*tiles, parts),
        grad_out,
        *(source, partials, row_count, rows_per_part, height, width),
        *(outputs, inputs, groups, kernel**2, pixels, block, shared["PRECISION"]),
        **LAUNCH,
    )
    return partials.sum(dim=0)
