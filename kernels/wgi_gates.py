"""WGI's gates: a softmax within each group, of a linear map of the convolution's means.

A program takes one group of one image. BLOCK covers the group. Gates and sums are fp32.
"""

import triton
import triton.language as tl
from torch import Tensor

from .runtime import launch, launch_options, load_tile, power_of_two

TILE_ELEMENTS = 4096


@triton.jit
def _image_total(
    partials: tl.tensor,
    parts: tl.tensor,
    channels: tl.tensor,
    CHANNELS: tl.constexpr,
    BLOCK: tl.constexpr,
    STEP: tl.constexpr,
) -> tl.tensor:
    """Of this program's image in (B, parts, C)."""
    first = tl.program_id(0).to(tl.int64) * parts
    total = tl.zeros((STEP, BLOCK), tl.float32)
    for start in range(0, parts, STEP):
        own = start + tl.arange(0, STEP)
        total += load_tile(partials, first + own, own < parts, channels, CHANNELS)
    return tl.sum(total, axis=0)


@triton.jit(do_not_specialize=["parts"])
def _gates_kernel(
    sums: tl.tensor,
    gate_weight: tl.tensor,
    gate_bias: tl.tensor,
    gates: tl.tensor,
    parts: tl.tensor,
    per_pixel: tl.tensor,
    CHANNELS: tl.constexpr,
    GROUP: tl.constexpr,
    BLOCK: tl.constexpr,
    STEP: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    first, members = tl.program_id(1) * GROUP, tl.arange(0, BLOCK)
    has_member = members < GROUP

    logits = tl.load(gate_bias + first + members, mask=has_member, other=0.0).to(tl.float32)
    for start in range(0, GROUP, ROWS):
        own = start + tl.arange(0, ROWS)
        weights = load_tile(gate_weight, first + members, has_member, own, GROUP).to(tl.float32)
        means = _image_total(sums, parts, first + own, CHANNELS, ROWS, STEP) * per_pixel
        logits += tl.sum(weights * tl.where(own < GROUP, means, 0.0)[None, :], axis=1)

    logits = tl.where(has_member, logits, float("-inf"))
    odds = tl.exp(logits - tl.max(logits, axis=0))
    targets = gates + tl.program_id(0).to(tl.int64) * CHANNELS + first + members
    tl.store(targets, odds / tl.sum(odds), mask=has_member)


@triton.jit(do_not_specialize=["parts", "grad_parts"])
def _gradients_kernel(
    sums: tl.tensor,
    grad_gates: tl.tensor,
    gates: tl.tensor,
    gate_weight: tl.tensor,
    shifts: tl.tensor,
    grad_weight: tl.tensor,
    grad_bias: tl.tensor,
    parts: tl.tensor,
    grad_parts: tl.tensor,
    per_pixel: tl.tensor,
    CHANNELS: tl.constexpr,
    GROUP: tl.constexpr,
    BLOCK: tl.constexpr,
    STEP: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    first, members = tl.program_id(1) * GROUP, tl.arange(0, BLOCK)
    has_member, place = members < GROUP, tl.program_id(0).to(tl.int64) * CHANNELS + first
    gate = tl.load(gates + place + members, mask=has_member, other=0.0)
    grad_gate = _image_total(grad_gates, grad_parts, first + members, CHANNELS, BLOCK, STEP)
    weighted = tl.where(has_member, gate * grad_gate, 0.0)
    grad_logits = weighted - gate * tl.sum(weighted)
    tl.store(grad_bias + place + members, grad_logits, mask=has_member)

    for start in range(0, GROUP, ROWS):
        own = start + tl.arange(0, ROWS)
        weights = load_tile(gate_weight, first + members, has_member, own, GROUP).to(tl.float32)
        means = _image_total(sums, parts, first + own, CHANNELS, ROWS, STEP) * per_pixel
        grad_means = tl.sum(weights * grad_logits[:, None], axis=0)
        tl.store(shifts + place + own, grad_means * per_pixel, mask=own < GROUP)
        tl.store(
            grad_weight + (place + members)[:, None] * GROUP + own[None, :],
            grad_logits[:, None] * means[None, :],
            mask=has_member[:, None] & (own < GROUP)[None, :],
        )


def _launch(kernel: object, sums: Tensor, group: int, *arguments: object) -> None:
    (batch, _, channels), block = sums.shape, power_of_two(group)
    step = max(TILE_ELEMENTS // block, 1)
    constants = (channels, group, block, step, min(step, block))
    launch(kernel, (batch, channels // group), sums, *arguments, *constants, **launch_options(4, 1))


def forward(sums: Tensor, pixels: int, weight: Tensor, bias: Tensor) -> Tensor:
    """The gates (B, C), from the convolution's `sums` (B, parts, C)."""
    gates = sums.new_empty((sums.shape[0], sums.shape[2]))
    _launch(_gates_kernel, sums, weight.shape[1], weight, bias, gates, sums.shape[1], 1 / pixels)
    return gates


def backward(
    grad_gates: Tensor, gates: Tensor, sums: Tensor, pixels: int, weight: Tensor
) -> list[Tensor]:
    """What each pixel owes through the mean; each image's gradients of the weight and the bias.

    `grad_gates` is (B, parts, C), like `sums`.
    """
    group, counts = weight.shape[1], (sums.shape[1], grad_gates.shape[1], 1 / pixels)
    results = [gates.new_empty((*gates.shape, width)) for width in (1, group, 1)]
    _launch(_gradients_kernel, sums, group, grad_gates, gates, weight, *results, *counts)
    return results
