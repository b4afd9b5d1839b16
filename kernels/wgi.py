"""WGI fusion on a GPU: the convolution, the gates and the mix, each in a module of its own.

Only the gates are kept for the backward pass, which convolves again.
"""

from collections.abc import Sequence

import triton
import triton.language as tl
from torch import Tensor

from fastsod.ops.precision import convolution_precision
from fastsod.ops.tensors import empty_map

from . import grouped_conv, wgi_gates, wgi_mix
from .runtime import ceil_div, dense, launch, launch_options, load_tile

TOTAL_PROGRAMS = 256  # for each weight, at most


@triton.jit
def _write_total(
    partials: tl.tensor,
    out: tl.tensor,
    parts: tl.tensor,
    COUNT: tl.constexpr,
    GROUP: tl.constexpr = 1,
) -> None:
    """This program's share of the sum of (parts, COUNT). Runs of (9, GROUP) become (GROUP, 9)."""
    WIDTH: tl.constexpr = 8 if COUNT <= 2**11 else 64 if COUNT <= 2**15 else 512
    STEP: tl.constexpr = 4096 // WIDTH
    for first in range(tl.program_id(0) * WIDTH, COUNT, tl.num_programs(0) * WIDTH):
        columns = tl.multiple_of(first, WIDTH) + tl.arange(0, WIDTH)
        total = tl.zeros((STEP, WIDTH), tl.float32)
        for start in range(0, parts, STEP):
            rows = start + tl.arange(0, STEP)
            total += load_tile(partials, rows, rows < parts, columns, COUNT)
        places = (columns // (9 * GROUP) * GROUP + columns % GROUP) * 9 + columns // GROUP % 9
        tl.store(out + places, tl.sum(total, axis=0), mask=columns < COUNT)


@triton.jit(do_not_specialize=["conv_parts", "tiles", "batch", "mix_parts"])
def _totals_kernel(
    conv_weight: tl.tensor,
    conv_bias: tl.tensor,
    gate_weight: tl.tensor,
    gate_bias: tl.tensor,
    mix_weight: tl.tensor,
    mix_bias: tl.tensor,
    conv_weight_total: tl.tensor,
    conv_bias_total: tl.tensor,
    gate_weight_total: tl.tensor,
    gate_bias_total: tl.tensor,
    mix_weight_total: tl.tensor,
    mix_bias_total: tl.tensor,
    conv_parts: tl.tensor,
    tiles: tl.tensor,
    batch: tl.tensor,
    mix_parts: tl.tensor,
    CHANNELS: tl.constexpr,
    GROUP: tl.constexpr,
    OUTPUTS: tl.constexpr,
) -> None:
    """The six weights' gradients from their parts, in one launch and in a fixed order."""
    which = tl.program_id(1)
    if which == 0:
        _write_total(conv_bias, conv_bias_total, tiles, CHANNELS)
    elif which == 1:
        _write_total(mix_bias, mix_bias_total, tiles, OUTPUTS)
    elif which == 2:
        _write_total(conv_weight, conv_weight_total, conv_parts, CHANNELS * GROUP * 9, GROUP)
    elif which == 3:
        _write_total(mix_weight, mix_weight_total, mix_parts, OUTPUTS * 2 * CHANNELS)
    elif which == 4:
        _write_total(gate_weight, gate_weight_total, batch, CHANNELS * GROUP)
    else:
        _write_total(gate_bias, gate_bias_total, batch, CHANNELS)


def _pixels_first(features: Tensor) -> Tensor:
    return dense(features.permute(0, 2, 3, 1))


def _readable(weights: Sequence[Tensor]) -> list[Tensor]:
    """The convolution's weight is read through its strides, since models keep it channels-last."""
    return [weights[0], *map(dense, weights[1:])]


def forward(
    rgb: Tensor, depth: Tensor, residual: Tensor | None, weights: Sequence[Tensor]
) -> tuple[Tensor, Tensor]:
    """The result and the gates (B, C)."""
    conv_weight, conv_bias, gate_weight, gate_bias, mix_weight, mix_bias = _readable(weights)
    out, pixels = empty_map(rgb, len(mix_bias)), rgb.shape[2] * rgb.shape[3]
    group, precision = conv_weight.shape[1], convolution_precision(rgb.dtype)
    rgb, depth = _pixels_first(rgb), _pixels_first(depth)
    taps, refined = grouped_conv.pack(conv_weight, precision, False), rgb.new_empty(rgb.shape)
    sums = grouped_conv.convolve(depth, taps, conv_bias, refined, group, precision)
    gates = wgi_gates.forward(sums, pixels, gate_weight, gate_bias)
    residual = None if residual is None else _pixels_first(residual)
    wgi_mix.forward((rgb, refined, gates), (mix_weight, mix_bias), residual, out, group, precision)
    return out, gates


def backward(
    grad_out: Tensor, rgb: Tensor, depth: Tensor, weights: Sequence[Tensor], gates: Tensor
) -> list[Tensor]:
    """The gradients of both maps and of every weight."""
    conv_weight, conv_bias, gate_weight, _, mix_weight, mix_bias = _readable(weights)
    batch, channels, height, width = rgb.shape
    group, precision = conv_weight.shape[1], convolution_precision(rgb.dtype)
    grad_rgb, grad_depth = empty_map(rgb, channels), empty_map(rgb, channels)
    grad_out, rgb, depth = _pixels_first(grad_out), _pixels_first(rgb), _pixels_first(depth)
    taps, transposed_taps = grouped_conv.pack(conv_weight, precision, True)

    refined = rgb.new_empty(rgb.shape)
    sums = grouped_conv.convolve(depth, taps, conv_bias, refined, group, precision)
    of_mix, grad_gates = wgi_mix.weight_gradient(
        grad_out, (rgb, refined, gates), mix_weight, group, precision
    )
    shifts, *of_gate = wgi_gates.backward(grad_gates, gates, sums, height * width, gate_weight)
    grad_refined = refined  # which nothing reads any more
    of_conv_bias, of_mix_bias = wgi_mix.input_gradient(
        grad_out, (mix_weight, gates, shifts), (grad_rgb, grad_refined), group, precision
    )
    of_conv = grouped_conv.weight_gradient(grad_refined, depth, group, precision)
    grouped_conv.convolve(grad_refined, transposed_taps, None, grad_depth, group, precision)

    totals = [weight.new_empty(weight.shape) for weight in weights]
    launch(
        _totals_kernel,
        (min(TOTAL_PROGRAMS, ceil_div(max(channels, len(mix_bias)), 2)), len(totals)),
        *(of_conv, of_conv_bias, *of_gate, of_mix, of_mix_bias, *totals),
        *(len(of_conv), len(of_conv_bias), batch, len(of_mix), channels, group, len(mix_bias)),
        **launch_options(4, 1),
    )
    return [grad_rgb, grad_depth, *totals]
