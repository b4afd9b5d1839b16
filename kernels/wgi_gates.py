"""WGI's gates, found before the convolution whose mean they depend on.

A tap of a zero-padded 3×3 reads every pixel but one row and one column, so that mean follows from
sums of the input. Maps are dense (B, H, W, C); gates and sums are fp32.
"""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from .runtime import LAUNCH, ceil_div, launch, load_row, load_tile, power_of_two

SUM_TILE = 64
TILE_ELEMENTS = 4096


@triton.jit
def _row_sums_kernel(
    depth: tl.tensor, sums: tl.tensor, width: tl.tensor, CHANNELS: tl.constexpr, TILE: tl.constexpr
) -> None:
    """What the left, middle and right taps read of an image row, summed: (B·H, 3, C)."""
    row = tl.program_id(0).to(tl.int64)
    channels = tl.program_id(1) * TILE + tl.arange(0, TILE)
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, width, TILE):
        x = start + tl.arange(0, TILE)
        total += load_tile(depth, row * width + x, x < width, channels, CHANNELS).to(tl.float32)
    whole = tl.sum(total, axis=0)[None, :]
    last = load_row(depth + (row * width + width - 1) * CHANNELS, channels, CHANNELS)
    first = load_row(depth + row * width * CHANNELS, channels, CHANNELS)
    targets = sums + row * 3 * CHANNELS + channels[None, :]
    has_channel = channels[None, :] < CHANNELS
    tl.store(targets, whole - last, mask=has_channel)
    tl.store(targets + CHANNELS, whole, mask=has_channel)
    tl.store(targets + 2 * CHANNELS, whole - first, mask=has_channel)


@triton.jit
def _gates_kernel(
    row_sums: tl.tensor,
    conv_weight: tl.tensor,
    conv_bias: tl.tensor,
    gate_weight: tl.tensor,
    gate_bias: tl.tensor,
    gates: tl.tensor,
    height: tl.tensor,
    per_pixel: tl.tensor,
    CHANNELS: tl.constexpr,
    GROUP: tl.constexpr,
    BLOCK: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    """One group of one image. BLOCK covers the group, and STEP rows or outputs go at a time."""
    image, first = tl.program_id(0).to(tl.int64), tl.program_id(1) * GROUP
    members, steps = tl.arange(0, BLOCK), tl.arange(0, STEP)
    has_member = members < GROUP
    inputs, taps = members[None, :, None], tl.arange(0, 16)[None, None, :]
    has_tap = (inputs < GROUP) & (taps < 9)

    tap_sums = tl.zeros((STEP, BLOCK, 16), tl.float32)
    for start in range(0, height, STEP):
        y = (start + steps)[:, None, None]
        reader = y + 1 - taps // 3  # the row whose tap reads row y
        offsets = ((image * height + y) * 3 + taps % 3) * CHANNELS + first + inputs
        is_read = has_tap & (y < height) & (reader >= 0) & (reader < height)
        tap_sums += tl.load(row_sums + offsets, mask=is_read, other=0.0)
    tap_means = tl.sum(tap_sums, axis=0)[None, :, :] * per_pixel

    logits = tl.load(gate_bias + first + members, mask=has_member, other=0.0).to(tl.float32)
    for start in range(0, GROUP, STEP):
        outputs = start + steps
        offsets = ((first + outputs)[:, None, None] * GROUP + inputs) * 9 + taps
        is_weight = has_tap & (outputs < GROUP)[:, None, None]
        weights = tl.load(conv_weight + offsets, mask=is_weight, other=0.0).to(tl.float32)
        means = tl.sum(tl.sum(weights * tap_means, axis=2), axis=1)[None, :]
        means += load_row(conv_bias + first, outputs, GROUP)
        mixing = load_tile(gate_weight, first + members, has_member, outputs, GROUP)
        logits += tl.sum(mixing.to(tl.float32) * means, axis=1)

    logits = tl.where(has_member, logits, float("-inf"))
    odds = tl.exp(logits - tl.max(logits, axis=0))
    tl.store(gates + image * CHANNELS + first + members, odds / tl.sum(odds), mask=has_member)


@triton.jit
def _gradients_kernel(
    sums: tl.tensor,
    gates: tl.tensor,
    gate_weight: tl.tensor,
    shifts: tl.tensor,
    grad_conv_bias: tl.tensor,
    grad_gate_weight: tl.tensor,
    grad_gate_bias: tl.tensor,
    batch: tl.tensor,
    per_pixel: tl.tensor,
    CHANNELS: tl.constexpr,
    GROUP: tl.constexpr,
    BLOCK: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    """STEP of one group's convolved channels, through the batch."""
    first = tl.program_id(0) * GROUP
    members, own = tl.arange(0, BLOCK), tl.program_id(1) * STEP + tl.arange(0, STEP)
    has_member, has_own = members < GROUP, own < GROUP
    weights = load_tile(gate_weight, first + members, has_member, own, GROUP).to(tl.float32)

    to_weights = tl.zeros((BLOCK, STEP), tl.float32)
    to_gate_bias, to_conv_bias = tl.zeros((BLOCK,), tl.float32), tl.zeros((1, STEP), tl.float32)
    for image in range(batch):
        at = tl.cast(image, tl.int64) * CHANNELS
        own_gates, own_sums = gates + at + first, sums + 3 * at + first
        gate = tl.load(own_gates + members, mask=has_member, other=0.0)
        weighted = gate * tl.load(own_sums + 2 * CHANNELS + members, mask=has_member, other=0.0)
        grad_logits = weighted - gate * tl.sum(weighted)
        grad_mean = tl.sum(weights * grad_logits[:, None], axis=0)[None, :]
        to_weights += grad_logits[:, None] * (load_row(own_sums, own, GROUP) * per_pixel)
        to_gate_bias += grad_logits
        direct = load_row(own_gates, own, GROUP) * load_row(own_sums + CHANNELS, own, GROUP)
        to_conv_bias += direct + grad_mean
        tl.store(shifts + at + first + own[None, :], grad_mean * per_pixel, mask=has_own[None, :])

    targets = grad_gate_weight + (first + members)[:, None] * GROUP + own[None, :]
    tl.store(targets, to_weights, mask=has_member[:, None] & has_own[None, :])
    tl.store(grad_conv_bias + first + own[None, :], to_conv_bias, mask=has_own[None, :])
    writes_bias = has_member & (tl.program_id(1) == 0)
    tl.store(grad_gate_bias + first + members, to_gate_bias, mask=writes_bias)


def forward(depth: Tensor, weights: Sequence[Tensor]) -> Tensor:
    """The gates, (B, C)."""
    batch, height, width, channels = depth.shape
    row_sums = depth.new_empty((batch * height, 3, channels), dtype=torch.float32)
    grid = (batch * height, ceil_div(channels, SUM_TILE))
    launch(_row_sums_kernel, grid, depth, row_sums, width, channels, SUM_TILE)
    gates, group = row_sums.new_empty((batch, channels)), weights[0].shape[1]
    block = power_of_two(group)
    launch(
        _gates_kernel,
        (batch, channels // group),
        *(row_sums, *weights[:4], gates, height, 1 / (height * width)),
        *(channels, group, block, max(TILE_ELEMENTS // (16 * block), 1)),
        **LAUNCH,
    )
    return gates


def backward(sums: Tensor, gates: Tensor, weights: Sequence[Tensor], pixels: int) -> list[Tensor]:
    """What each pixel owes through the mean, (B, C); then the gradients of weights 1 to 3.

    `sums` (B, 3, C) holds each image's totals of the convolution, of the gradient of its gated
    form, and of their product.
    """
    (batch, channels), group = gates.shape, weights[0].shape[1]
    results = [tensor.new_empty(tensor.shape) for tensor in (gates, *weights[1:4])]
    block = power_of_two(group)
    step = min(block, max(TILE_ELEMENTS // block, 1))
    launch(
        _gradients_kernel,
        (channels // group, ceil_div(group, step)),
        *(sums, gates, weights[2], *results, batch, 1 / pixels, channels, group, block, step),
        **LAUNCH,
    )
    return results
