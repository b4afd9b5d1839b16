"""WGI's 1×1 mix of the RGB map with the gated depth map, and its gradients.

Maps are dense (B, H, W, C). No tile crosses images, so one row of gates serves it.
"""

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
    store_tile,
)

# By precision: pixels in a tile, most channels across it, most channels in a step, warps, stages.
TILES = {"half": (128, 128, 64, 8, 3), "tf32": (64, 64, 32, 4, 2), "tf32x3": (64, 64, 16, 4, 2)}
INPUT_GRADIENT_TILES = {
    "half": (128, 64, 32, 4, 3),
    "tf32": (64, 32, 32, 4, 2),
    "tf32x3": (64, 32, 16, 4, 2),
}
# Pixels in a step, most channels along a side, warps, stages, programs.
WEIGHT_GRADIENT_TILES = {
    "half": (64, 128, 4, 3, 264),
    "tf32": (32, 64, 4, 2, 528),
    "tf32x3": (16, 64, 4, 2, 528),
}


@triton.jit
def _mix_columns(channels: tl.tensor, half: tl.tensor, GROUP: tl.constexpr) -> tl.tensor:
    """Where the mix reads these channels of RGB (half 0) or depth (1), whose groups alternate."""
    return (channels // GROUP * 2 + half) * GROUP + channels % GROUP


@triton.jit
def _gates_of(
    gates: tl.tensor, image: tl.tensor, channels: tl.tensor, half: tl.tensor, CHANNELS: tl.constexpr
) -> tl.tensor:
    """As a row; ones for the RGB half."""
    is_gated = channels < half * CHANNELS
    return tl.load(gates + image * CHANNELS + channels, mask=is_gated, other=1.0)[None, :]


@triton.jit(do_not_specialize=["area"])
def _forward_kernel(
    rgb: tl.tensor,
    refined: tl.tensor,
    gates: tl.tensor,
    mix: tl.tensor,
    bias: tl.tensor,
    residual: tl.tensor,
    out: tl.tensor,
    area: tl.tensor,
    CHANNELS: tl.constexpr,
    GROUP: tl.constexpr,
    OUTPUTS: tl.constexpr,
    PIXELS: tl.constexpr,
    BLOCK: tl.constexpr,
    DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    # Neighbouring programs take the same pixels, so that they find them in the cache.
    BLOCKS: tl.constexpr = (OUTPUTS + BLOCK - 1) // BLOCK
    STEPS: tl.constexpr = (CHANNELS + DEPTH - 1) // DEPTH
    image, pixels = block_of_image(tl.program_id(0) // BLOCKS, area, PIXELS)
    rows, has_row = image * area + pixels, pixels < area
    outputs = tl.program_id(0) % BLOCKS * BLOCK + tl.arange(0, BLOCK)

    total = tl.zeros((PIXELS, BLOCK), tl.float32)
    for step in range(2 * STEPS):
        half, channels = step // STEPS, step % STEPS * DEPTH + tl.arange(0, DEPTH)
        source = refined if half == 1 else rgb
        values = load_tile(source, rows, has_row, channels, CHANNELS)
        gated = (values * _gates_of(gates, image, channels, half, CHANNELS)).to(values.dtype)
        columns = _mix_columns(channels, half, GROUP)
        weights = load_tile(mix, outputs, outputs < OUTPUTS, columns, 2 * CHANNELS)
        total = add_product(total, gated, tl.trans(weights), PRECISION)

    total += load_row(bias, outputs, OUTPUTS)
    if residual is not None:
        total += load_tile(residual, rows, has_row, outputs, OUTPUTS).to(tl.float32)
    store_tile(out, rows, has_row, outputs, OUTPUTS, total)


@triton.jit(do_not_specialize=["area", "parts", "pixels_per_part"])
def _weight_gradient_kernel(
    grad_out: tl.tensor,
    rgb: tl.tensor,
    refined: tl.tensor,
    gates: tl.tensor,
    mix: tl.tensor,
    grad_mix: tl.tensor,
    grad_gates: tl.tensor,
    area: tl.tensor,
    parts: tl.tensor,
    pixels_per_part: tl.tensor,
    CHANNELS: tl.constexpr,
    GROUP: tl.constexpr,
    OUTPUTS: tl.constexpr,
    PIXELS: tl.constexpr,
    BLOCK: tl.constexpr,
    OUT_BLOCK: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """Over part of one image. A gate scales a column of the mix, so its gradient follows too."""
    ACROSS: tl.constexpr = 2 * ((CHANNELS + BLOCK - 1) // BLOCK)
    DOWN: tl.constexpr = (OUTPUTS + OUT_BLOCK - 1) // OUT_BLOCK
    column, line = tl.program_id(0) % ACROSS, (tl.program_id(0) // ACROSS).to(tl.int64)
    half, channels = column % 2, column // 2 * BLOCK + tl.arange(0, BLOCK)
    part, outputs = line // DOWN, (line % DOWN).to(tl.int32) * OUT_BLOCK + tl.arange(0, OUT_BLOCK)
    image, first = part // parts, (part % parts).to(tl.int32) * pixels_per_part
    source = refined if half == 1 else rgb

    total = tl.zeros((OUT_BLOCK, BLOCK), tl.float32)
    for start in range(0, pixels_per_part, PIXELS):
        pixels = first + start + tl.arange(0, PIXELS)
        grads = load_tile(grad_out, image * area + pixels, pixels < area, outputs, OUTPUTS)
        values = load_tile(source, image * area + pixels, pixels < area, channels, CHANNELS)
        total = add_product(total, tl.trans(grads), values, PRECISION)

    columns, has_output = _mix_columns(channels, half, GROUP), outputs < OUTPUTS
    if half == 1:
        weights = load_tile(mix, outputs, has_output, columns, 2 * CHANNELS).to(tl.float32)
        own_grad = tl.sum(total * weights, axis=0)
        tl.store(grad_gates + line * CHANNELS + channels, own_grad, mask=channels < CHANNELS)
    total *= _gates_of(gates, image, channels, half, CHANNELS)
    store_tile(grad_mix, part * OUTPUTS + outputs, has_output, columns, 2 * CHANNELS, total)


@triton.jit(do_not_specialize=["area"])
def _input_gradient_kernel(
    grad_out: tl.tensor,
    mix: tl.tensor,
    gates: tl.tensor,
    shifts: tl.tensor,
    grad_rgb: tl.tensor,
    grad_refined: tl.tensor,
    grad_conv_bias: tl.tensor,
    grad_mix_bias: tl.tensor,
    area: tl.tensor,
    CHANNELS: tl.constexpr,
    GROUP: tl.constexpr,
    OUTPUTS: tl.constexpr,
    PIXELS: tl.constexpr,
    BLOCK: tl.constexpr,
    DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    BLOCKS: tl.constexpr = (CHANNELS + BLOCK - 1) // BLOCK
    tile, first = tl.program_id(0) // BLOCKS, tl.program_id(0) % BLOCKS * BLOCK
    image, pixels = block_of_image(tile, area, PIXELS)
    rows, has_row = image * area + pixels, pixels < area
    channels = first + tl.arange(0, BLOCK)
    columns = _mix_columns(channels, 0, GROUP)

    to_rgb, to_gated = tl.zeros((PIXELS, BLOCK), tl.float32), tl.zeros((PIXELS, BLOCK), tl.float32)
    for start in range(0, OUTPUTS, DEPTH):
        outputs = start + tl.arange(0, DEPTH)
        grads = load_tile(grad_out, rows, has_row, outputs, OUTPUTS)
        rgb_weights = load_tile(mix, outputs, outputs < OUTPUTS, columns, 2 * CHANNELS)
        depth_weights = load_tile(mix, outputs, outputs < OUTPUTS, columns + GROUP, 2 * CHANNELS)
        to_rgb = add_product(to_rgb, grads, rgb_weights, PRECISION)
        to_gated = add_product(to_gated, grads, depth_weights, PRECISION)
    store_tile(grad_rgb, rows, has_row, channels, CHANNELS, to_rgb)

    # The convolution reaches the result directly, times its gate, and through its mean.
    to_refined = to_gated * load_row(gates + image * CHANNELS, channels, CHANNELS)
    to_refined += load_row(shifts + image * CHANNELS, channels, CHANNELS)
    store_tile(grad_refined, rows, has_row, channels, CHANNELS, to_refined)

    own_sum = tl.sum(tl.where(has_row[:, None], to_refined, 0.0), axis=0)
    targets = grad_conv_bias + tile.to(tl.int64) * CHANNELS + channels
    tl.store(targets, own_sum, mask=channels < CHANNELS)
    for start in tl.static_range(0, OUTPUTS, BLOCKS * BLOCK):
        own = start + channels
        incoming = load_tile(grad_out, rows, has_row, own, OUTPUTS).to(tl.float32)
        own_targets = grad_mix_bias + tile.to(tl.int64) * OUTPUTS + own
        tl.store(own_targets, tl.sum(incoming, axis=0), mask=own < OUTPUTS)


def forward(
    maps: tuple[Tensor, Tensor, Tensor],
    weights: tuple[Tensor, Tensor],
    residual: Tensor | None,
    out: Tensor,
    group: int,
    precision: str,
) -> None:
    """Fill `out`. `maps` are RGB, the convolved depth, and its gates (B, C)."""
    (batch, height, width, channels), outputs = maps[0].shape, len(weights[1])
    pixels, widest, deepest, warps, stages = TILES[precision]
    block, depth = block_for(outputs, widest), block_for(channels, deepest)
    launch(
        _forward_kernel,
        (batch * ceil_div(height * width, pixels) * ceil_div(outputs, block),),
        *(*maps, *weights, residual, out, height * width),
        *(channels, group, outputs, pixels, block, depth, precision),
        **launch_options(warps, stages),
    )


def weight_gradient(
    grad_out: Tensor, maps: tuple[Tensor, Tensor, Tensor], mix: Tensor, group: int, precision: str
) -> tuple[Tensor, Tensor]:
    """In fp32, to be summed over parts: the mix's (parts, C_out, 2C), the gates' (B, parts, C)."""
    (batch, height, width, channels), outputs = maps[0].shape, len(mix)
    pixels, widest, warps, stages, programs = WEIGHT_GRADIENT_TILES[precision]
    block, out_block = block_for(channels, widest), block_for(outputs, widest)
    down, area = ceil_div(outputs, out_block), height * width
    tiles = batch * down * 2 * ceil_div(channels, block)
    per_part = ceil_div(area, max(programs // tiles, 1) * pixels) * pixels
    parts = ceil_div(area, per_part)
    grad_mix = mix.new_empty((batch * parts, outputs, 2 * channels), dtype=torch.float32)
    grad_gates = grad_mix.new_empty((batch, parts * down, channels))
    launch(
        _weight_gradient_kernel,
        (tiles * parts,),
        *(grad_out, *maps, mix, grad_mix, grad_gates, area, parts, per_part),
        *(channels, group, outputs, pixels, block, out_block, precision),
        **launch_options(warps, stages),
    )
    return grad_mix, grad_gates


def input_gradient(
    grad_out: Tensor,
    factors: tuple[Tensor, Tensor, Tensor],
    grads: tuple[Tensor, Tensor],
    group: int,
    precision: str,
) -> list[Tensor]:
    """Fill the `grads` of RGB and of the convolved depth, from the mix, the gates and the shifts.

    Returns the gradients of the convolution's and the mix's biases, in fp32 parts to be summed.
    """
    (batch, height, width, outputs), channels = grad_out.shape, factors[1].shape[1]
    pixels, widest, deepest, warps, stages = INPUT_GRADIENT_TILES[precision]
    block, depth = block_for(channels, widest), block_for(outputs, deepest)
    tiles = batch * ceil_div(height * width, pixels)
    biases = [factors[1].new_empty((tiles, count)) for count in (channels, outputs)]
    launch(
        _input_gradient_kernel,
        (tiles * ceil_div(channels, block),),
        *(grad_out, *factors, *grads, *biases, height * width),
        *(channels, group, outputs, pixels, block, depth, precision),
        **launch_options(warps, stages),
    )
    return biases
