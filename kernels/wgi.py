"""The four passes of WGI fusion on a GPU; `fastsod.ops.wgi` strings them together.

Feature maps are dense (B, H, W, C). Gates, and all gradients but the maps', are fp32.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from . import grouped_conv
from .grouped_conv import convolve_tile
from .runtime import block_for, block_of_image, launch, load_row, load_tile, store_tile

MOST_OUTPUTS = 128  # channels per program: more spill, and each program repeats the convolution
SUM_TILE = 64


@triton.jit
def _row_summary_kernel(
    depth: tl.tensor,
    summaries: tl.tensor,
    width: tl.tensor,
    CHANNELS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """An image row's last pixel, sum and first pixel."""
    row = tl.program_id(0).to(tl.int64)
    channels = tl.program_id(1) * TILE + tl.arange(0, TILE)
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, width, TILE):
        x = start + tl.arange(0, TILE)
        total += load_tile(depth, row * width + x, x < width, channels, CHANNELS).to(tl.float32)
    last = load_row(depth + (row * width + width - 1) * CHANNELS, channels, CHANNELS)
    first = load_row(depth + row * width * CHANNELS, channels, CHANNELS)
    targets = summaries + row * 3 * CHANNELS + channels[None, :]
    has_channel = channels[None, :] < CHANNELS
    tl.store(targets, last, mask=has_channel)
    tl.store(targets + CHANNELS, tl.sum(total, axis=0)[None, :], mask=has_channel)
    tl.store(targets + 2 * CHANNELS, first, mask=has_channel)


@triton.jit
def _load_mix(
    mix: tl.tensor,
    outputs: tl.tensor,
    channels: tl.tensor,
    OUTPUTS: tl.constexpr,
    CHANNELS: tl.constexpr,
    GROUP: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """The (outputs, channels) weights of RGB and of depth, whose groups alternate in `mix`."""
    columns = channels // GROUP * (2 * GROUP) + channels % GROUP
    has_output = outputs < OUTPUTS
    rgb_weights = load_tile(mix, outputs, has_output, columns, 2 * CHANNELS)
    return rgb_weights, load_tile(mix, outputs, has_output, columns + GROUP, 2 * CHANNELS)


@triton.jit
def _forward_kernel(
    rgb: tl.tensor,
    depth: tl.tensor,
    residual: tl.tensor,
    taps: tl.tensor,
    conv_bias: tl.tensor,
    gates: tl.tensor,
    mix: tl.tensor,
    mix_bias: tl.tensor,
    out: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    OUTPUTS: tl.constexpr,
    OUT_BLOCK: tl.constexpr,
    CHANNELS: tl.constexpr,
    GROUP: tl.constexpr,
    SPAN: tl.constexpr,
    PIXELS: tl.constexpr,
    BLOCK: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    area = height * width
    image, pixels = block_of_image(tl.program_id(0), area, PIXELS)
    rows, has_row = image * area + pixels, pixels < area
    outputs = tl.program_id(1) * OUT_BLOCK + tl.arange(0, OUT_BLOCK)

    total = tl.zeros((PIXELS, OUT_BLOCK), tl.float32)
    for first in range(0, CHANNELS, BLOCK):
        channels = first + tl.arange(0, BLOCK)
        refined = convolve_tile(
            depth,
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
        refined += load_row(conv_bias, channels, CHANNELS)
        gated = refined * load_row(gates + image * CHANNELS, channels, CHANNELS)
        colours = load_tile(rgb, rows, has_row, channels, CHANNELS)
        rgb_weights, depth_weights = _load_mix(mix, outputs, channels, OUTPUTS, CHANNELS, GROUP)
        total = tl.dot(colours, tl.trans(rgb_weights), total, input_precision=PRECISION)
        total = tl.dot(
            gated.to(colours.dtype), tl.trans(depth_weights), total, input_precision=PRECISION
        )

    total += load_row(mix_bias, outputs, OUTPUTS)
    if residual is not None:
        total += load_tile(residual, rows, has_row, outputs, OUTPUTS).to(tl.float32)
    store_tile(out, rows, has_row, outputs, OUTPUTS, total)


@triton.jit
def _mix_backward_kernel(
    grad_out: tl.tensor,
    depth: tl.tensor,
    taps: tl.tensor,
    conv_bias: tl.tensor,
    gates: tl.tensor,
    mix: tl.tensor,
    grad_rgb: tl.tensor,
    grad_gated: tl.tensor,
    gated: tl.tensor,
    gate_partials: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    OUTPUTS: tl.constexpr,
    CHANNELS: tl.constexpr,
    GROUP: tl.constexpr,
    SPAN: tl.constexpr,
    PIXELS: tl.constexpr,
    BLOCK: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    # Neighbouring programs take the same pixels, so that they find `grad_out` in the cache.
    CHANNEL_BLOCKS: tl.constexpr = (CHANNELS + BLOCK - 1) // BLOCK
    pixel_block = tl.program_id(0) // CHANNEL_BLOCKS
    first = tl.program_id(0) % CHANNEL_BLOCKS * BLOCK
    channels = first + tl.arange(0, BLOCK)
    area = height * width
    image, pixels = block_of_image(pixel_block, area, PIXELS)
    rows, has_row = image * area + pixels, pixels < area

    to_rgb = tl.zeros((PIXELS, BLOCK), tl.float32)
    to_gated = tl.zeros((PIXELS, BLOCK), tl.float32)
    for start in range(0, OUTPUTS, BLOCK):
        outputs = start + tl.arange(0, BLOCK)
        grads = load_tile(grad_out, rows, has_row, outputs, OUTPUTS)
        rgb_weights, depth_weights = _load_mix(mix, outputs, channels, OUTPUTS, CHANNELS, GROUP)
        to_rgb = tl.dot(grads, rgb_weights, to_rgb, input_precision=PRECISION)
        to_gated = tl.dot(grads, depth_weights, to_gated, input_precision=PRECISION)
    store_tile(grad_rgb, rows, has_row, channels, CHANNELS, to_rgb)
    store_tile(grad_gated, rows, has_row, channels, CHANNELS, to_gated)

    refined = convolve_tile(
        depth,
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
    refined += load_row(conv_bias, channels, CHANNELS)
    gate = load_row(gates + image * CHANNELS, channels, CHANNELS)
    store_tile(gated, rows, has_row, channels, CHANNELS, refined * gate)
    partials = gate_partials + pixel_block.to(tl.int64) * CHANNELS + channels
    tl.store(partials, tl.sum(refined * to_gated, axis=0), mask=channels < CHANNELS)


def rim_sums(depth: Tensor) -> Tensor:
    """(B, 3, 3, C): sums over the (last, all, first) rows by the (last, all, first) columns."""
    batch, height, width, channels = depth.shape
    rows = depth.new_empty((batch, height, 3, channels), dtype=torch.float32)
    grid = (batch * height, triton.cdiv(channels, SUM_TILE))
    launch(_row_summary_kernel, grid, depth, rows, width, channels, SUM_TILE)
    return torch.stack([rows[:, -1], rows.sum(dim=1), rows[:, 0]], dim=1)


def forward(
    rgb: Tensor,
    depth: Tensor,
    residual: Tensor | None,
    conv_weight: Tensor,
    conv_bias: Tensor,
    gates: Tensor,
    mix_weight: Tensor,
    mix_bias: Tensor,
) -> Tensor:
    """Convolve, gate, mix and add, writing nothing but the result."""
    batch, height, width, _ = rgb.shape
    outputs = len(mix_weight)
    out_block = block_for(outputs, MOST_OUTPUTS)
    out = rgb.new_empty((batch, height, width, outputs))
    launch(
        _forward_kernel,
        (batch * grouped_conv.pixel_blocks(rgb), triton.cdiv(outputs, out_block)),
        *(rgb, depth, residual, grouped_conv.arrange_taps(conv_weight), conv_bias, gates),
        *(mix_weight, mix_bias, out, height, width, outputs, out_block),
        **grouped_conv.tile_constants(rgb, conv_weight.shape[1]),
    )
    return out


def mix_backward(
    grad_out: Tensor,
    rgb: Tensor,
    depth: Tensor,
    conv_weight: Tensor,
    conv_bias: Tensor,
    gates: Tensor,
    mix_weight: Tensor,
) -> list[Tensor]:
    """Gradients of RGB, the gated convolution, the gates, the mix's weight and its bias."""
    batch, height, width, channels = rgb.shape
    outputs, group, blocks = len(mix_weight), conv_weight.shape[1], grouped_conv.pixel_blocks(rgb)
    constants = grouped_conv.tile_constants(rgb, group)
    grad_rgb, grad_gated, gated = (rgb.new_empty(rgb.shape) for _ in range(3))
    gate_partials = gates.new_empty((batch, blocks, channels))
    launch(
        _mix_backward_kernel,
        (batch * blocks * triton.cdiv(channels, constants["BLOCK"]),),
        *(grad_out, depth, grouped_conv.arrange_taps(conv_weight), conv_bias, gates, mix_weight),
        *(grad_rgb, grad_gated, gated, gate_partials, height, width, outputs),
        **constants,
    )
    halves = [
        grouped_conv.weight_gradient(grad_out, half, groups=1, kernel=1).view(outputs, -1, group)
        for half in (rgb, gated)
    ]
    grad_weight = torch.cat(halves, dim=2).view(mix_weight.shape)
    return [grad_rgb, grad_gated, gate_partials.sum(dim=1), grad_weight, _bias_gradient(grad_out)]


def conv_backward(
    grad_gated: Tensor, gates: Tensor, shift: Tensor, depth: Tensor, conv_weight: Tensor
) -> list[Tensor]:
    """Gradients of depth, the convolution's weight and its bias. `grad_gated` is used up."""
    grad_conv = torch.addcmul(
        shift[:, None, None], grad_gated, gates[:, None, None], out=grad_gated
    )
    groups = depth.shape[3] // conv_weight.shape[1]
    return [
        grouped_conv.input_gradient(grad_conv, conv_weight),
        grouped_conv.weight_gradient(grad_conv, depth, groups, kernel=3),
        _bias_gradient(grad_conv),
    ]


def _bias_gradient(grad_out: Tensor) -> Tensor:
    return grad_out.sum(dim=(0, 1, 2), dtype=torch.float32)
