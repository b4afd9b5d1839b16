"""WGI fusion on a GPU. The kernels see feature maps as dense (B, H, W, C)."""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from fastsod.ops.tensors import empty_map

from . import grouped_conv, wgi_gates
from .grouped_conv import convolve_tile, mix_columns
from .runtime import block_for, block_of_image, ceil_div, launch, load_row, load_tile, store_tile

MOST_OUTPUTS = 128  # channels per program: more spill, and each program repeats the convolution


@triton.jit
def _load_mix(
    mix: tl.tensor,
    outputs: tl.tensor,
    channels: tl.tensor,
    OUTPUTS: tl.constexpr,
    CHANNELS: tl.constexpr,
    GROUP: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """The (outputs, channels) weights of RGB and of depth."""
    columns = mix_columns(channels, 0, GROUP)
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
    # This tile's share of the sums that `wgi_gates.backward` takes.
    partials = gate_partials + pixel_block.to(tl.int64) * 3 * CHANNELS + channels
    refined, has_channel = tl.where(has_row[:, None], refined, 0.0), channels < CHANNELS
    tl.store(partials, tl.sum(refined, axis=0), mask=has_channel)
    tl.store(partials + CHANNELS, tl.sum(to_gated, axis=0), mask=has_channel)
    tl.store(partials + 2 * CHANNELS, tl.sum(refined * to_gated, axis=0), mask=has_channel)


def _pixels_first(features: Tensor) -> Tensor:
    return features.permute(0, 2, 3, 1).contiguous()


def forward(
    rgb: Tensor, depth: Tensor, residual: Tensor | None, weights: Sequence[Tensor]
) -> tuple[Tensor, Tensor]:
    """The result and the gates (B, C). Nothing else of a map's size is written."""
    weights = [weight.contiguous() for weight in weights]
    conv_weight, conv_bias, _, _, mix_weight, mix_bias = weights
    outputs = mix_bias.shape[0]
    out = empty_map(rgb, outputs)
    rgb, depth = _pixels_first(rgb), _pixels_first(depth)
    batch, height, width, _ = rgb.shape
    constants = grouped_conv.tile_constants(rgb, conv_weight.shape[1])
    out_block = block_for(outputs, MOST_OUTPUTS)
    gates = wgi_gates.forward(depth, weights)
    launch(
        _forward_kernel,
        (batch * ceil_div(height * width, constants["PIXELS"]), ceil_div(outputs, out_block)),
        *(rgb, depth, None if residual is None else _pixels_first(residual)),
        *(grouped_conv.arrange_taps(conv_weight), conv_bias, gates),
        *(mix_weight, mix_bias, out, height, width, outputs, out_block),
        **constants,
    )
    return out, gates


def backward(
    grad_out: Tensor, rgb: Tensor, depth: Tensor, weights: Sequence[Tensor], gates: Tensor
) -> list[Tensor]:
    """The gradients of both maps and of every weight."""
    weights = [weight.contiguous() for weight in weights]
    conv_weight, conv_bias, _, _, mix_weight, mix_bias = weights
    batch, channels, height, width = rgb.shape
    grad_rgb, grad_depth = empty_map(rgb, channels), empty_map(rgb, channels)
    grad_out, rgb, depth = _pixels_first(grad_out), _pixels_first(rgb), _pixels_first(depth)
    group, taps = conv_weight.shape[1], grouped_conv.arrange_taps(conv_weight)
    constants = grouped_conv.tile_constants(rgb, group)
    blocks = ceil_div(height * width, constants["PIXELS"])

    gated = grad_depth  # which is free until the last kernel
    grad_conv, partials = rgb.new_empty(rgb.shape), gates.new_empty((batch, blocks, 3, channels))
    launch(
        _mix_backward_kernel,
        (batch * blocks * ceil_div(channels, constants["BLOCK"]),),
        *(grad_out, depth, taps, conv_bias, gates, mix_weight),
        *(grad_rgb, grad_conv, gated, partials, height, width, mix_bias.shape[0]),
        **constants,
    )
    mix_grads = grouped_conv.weight_gradient(grad_out, rgb, gated, group), grad_out.sum((0, 1, 2))

    # The convolution reaches the result directly, times its gate, and through its mean.
    shifts, *small_grads = wgi_gates.backward(partials.sum(dim=1), gates, weights, height * width)
    per_channel = (batch, 1, 1, channels)
    torch.addcmul(shifts.view(per_channel), grad_conv, gates.view(per_channel), out=grad_conv)
    grad_conv_weight = grouped_conv.weight_gradient(grad_conv, depth, None, group)
    grouped_conv.input_gradient(grad_conv, taps, grad_depth)
    return [grad_rgb, grad_depth, grad_conv_weight, *small_grads, *mix_grads]
