"""Non-local attention in tiles, with a running softmax forward and recomputation backward.

Heads 512 wide do not fit a tile. So logits accumulate over slices of the channels, and a program
writes one slice of its result's channels. Tensors are dense (B, tokens, width).
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from .runtime import LAUNCH, block_for, block_of_image, dot_precision, launch, load_tile, store_tile

# By bytes per element: tokens per tile, channels per slice of the logits, most channels written.
# All fit the 99 KB of shared memory of consumer cards.
TILES = {2: (64, 32, 256), 4: (32, 32, 128)}


@triton.jit
def _row_products(
    left: tl.tensor,
    left_rows: tl.tensor,
    has_left: tl.tensor,
    right: tl.tensor,
    right_rows: tl.tensor,
    has_right: tl.tensor,
    WIDTH: tl.constexpr,
    TOKENS: tl.constexpr,
    SLICE: tl.constexpr,
    PRECISION: tl.constexpr,
) -> tl.tensor:
    """left[left_rows] @ right[right_rows].T in fp32."""
    products = tl.zeros((TOKENS, TOKENS), tl.float32)
    for start in range(0, WIDTH, SLICE):
        channels = start + tl.arange(0, SLICE)
        a = load_tile(left, left_rows, has_left, channels, WIDTH)
        b = load_tile(right, right_rows, has_right, channels, WIDTH)
        products = tl.dot(a, tl.trans(b), products, input_precision=PRECISION)
    return products


@triton.jit
def _weight(logits: tl.tensor, largest: tl.tensor) -> tl.tensor:
    """exp(logits − largest), with an excess from rounding cut off and NaN kept."""
    return tl.exp(tl.minimum(logits - largest, 0.0, propagate_nan=tl.PropagateNan.ALL))


@triton.jit
def _forward_kernel(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    out: tl.tensor,
    stats: tl.tensor,
    scale: tl.tensor,
    query_count: tl.tensor,
    key_count: tl.tensor,
    KEY_WIDTH: tl.constexpr,
    VALUE_WIDTH: tl.constexpr,
    TOKENS: tl.constexpr,
    SLICE: tl.constexpr,
    WRITTEN: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    image, queries = block_of_image(tl.program_id(0), query_count, TOKENS)
    has_query = queries < query_count
    query_rows = image * query_count + queries
    channels = tl.program_id(1) * WRITTEN + tl.arange(0, WRITTEN)

    largest = tl.full((TOKENS,), -3.4e38, tl.float32)  # finite, so that -inf logits weigh zero
    total = tl.zeros((TOKENS,), tl.float32)
    attended = tl.zeros((TOKENS, WRITTEN), tl.float32)
    for start in range(0, key_count, TOKENS):
        keys = start + tl.arange(0, TOKENS)
        has_key = keys < key_count
        key_rows = image * key_count + keys
        logits = _row_products(
            q, query_rows, has_query, k, key_rows, has_key, KEY_WIDTH, TOKENS, SLICE, PRECISION
        )
        logits = tl.where(has_key[None, :], logits * scale, float("-inf"))
        new_largest = tl.maximum(largest, tl.max(logits, axis=1))
        correction = tl.exp(largest - new_largest)
        largest = new_largest
        weights = _weight(logits, largest[:, None])
        total = total * correction + tl.sum(weights, axis=1)
        values = load_tile(v, key_rows, has_key, channels, VALUE_WIDTH)
        attended *= correction[:, None]
        attended = tl.dot(weights.to(values.dtype), values, attended, input_precision=PRECISION)

    store_tile(out, query_rows, has_query, channels, VALUE_WIDTH, attended / total[:, None])
    writes_stats = has_query & (tl.program_id(1) == 0)
    tl.store(stats + 2 * query_rows, largest, mask=writes_stats)
    tl.store(stats + 2 * query_rows + 1, 1 / total, mask=writes_stats)


@triton.jit
def _mean_grad_kernel(
    out: tl.tensor,
    grad_out: tl.tensor,
    mean_grad: tl.tensor,
    row_count: tl.tensor,
    WIDTH: tl.constexpr,
    TOKENS: tl.constexpr,
    SLICE: tl.constexpr,
) -> None:
    """The probability-weighted mean of a softmax's incoming gradients, which is out · grad_out."""
    rows = tl.program_id(0).to(tl.int64) * TOKENS + tl.arange(0, TOKENS)
    has_row = rows < row_count
    products = tl.zeros((TOKENS, SLICE), tl.float32)
    for start in range(0, WIDTH, SLICE):
        channels = start + tl.arange(0, SLICE)
        values = load_tile(out, rows, has_row, channels, WIDTH).to(tl.float32)
        products += values * load_tile(grad_out, rows, has_row, channels, WIDTH).to(tl.float32)
    tl.store(mean_grad + rows, tl.sum(products, axis=1), mask=has_row)


@triton.jit
def _gradient_kernel(
    own: tl.tensor,
    other: tl.tensor,
    own_values: tl.tensor,
    other_values: tl.tensor,
    stats: tl.tensor,
    mean_grad: tl.tensor,
    gradient: tl.tensor,
    scale: tl.tensor,
    own_count: tl.tensor,
    other_count: tl.tensor,
    OF: tl.constexpr,
    KEY_WIDTH: tl.constexpr,
    VALUE_WIDTH: tl.constexpr,
    TOKENS: tl.constexpr,
    SLICE: tl.constexpr,
    WRITTEN: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """The gradient OF "q", "k" or "v". A program owns a block of its tokens, so none needs atomics.

    The queries' side is (q, grad_out) and the keys' is (k, v); `own` is the gradient's side.
    """
    WIDTH: tl.constexpr = VALUE_WIDTH if OF == "v" else KEY_WIDTH
    image, tokens = block_of_image(tl.program_id(0), own_count, TOKENS)
    has_own = tokens < own_count
    own_rows = image * own_count + tokens
    channels = tl.program_id(1) * WRITTEN + tl.arange(0, WRITTEN)

    total = tl.zeros((TOKENS, WRITTEN), tl.float32)
    for start in range(0, other_count, TOKENS):
        others = start + tl.arange(0, TOKENS)
        has_other = others < other_count
        other_rows = image * other_count + others
        if OF == "q":
            query_rows, has_query = own_rows[:, None], has_own[:, None]
        else:
            query_rows, has_query = other_rows[None, :], has_other[None, :]

        logits = _row_products(
            own,
            own_rows,
            has_own,
            other,
            other_rows,
            has_other,
            KEY_WIDTH,
            TOKENS,
            SLICE,
            PRECISION,
        )
        largest = tl.load(stats + 2 * query_rows, mask=has_query, other=0.0)
        inverse_total = tl.load(stats + 2 * query_rows + 1, mask=has_query, other=0.0)
        weights = tl.where(
            has_other[None, :], _weight(logits * scale, largest) * inverse_total, 0.0
        )
        if OF == "v":
            factor = load_tile(other_values, other_rows, has_other, channels, WIDTH)
        else:
            grad_weights = _row_products(
                own_values,
                own_rows,
                has_own,
                other_values,
                other_rows,
                has_other,
                VALUE_WIDTH,
                TOKENS,
                SLICE,
                PRECISION,
            )
            weights *= grad_weights - tl.load(mean_grad + query_rows, mask=has_query, other=0.0)
            factor = load_tile(other, other_rows, has_other, channels, WIDTH)
        total = tl.dot(weights.to(factor.dtype), factor, total, input_precision=PRECISION)

    if OF != "v":
        total *= scale
    store_tile(gradient, own_rows, has_own, channels, WIDTH, total)


def _plan(q: Tensor, v: Tensor, result: Tensor) -> tuple[tuple[int, int], dict[str, Any]]:
    """The grid and the constants of a kernel that writes `result`."""
    tokens, channels, most_written = TILES[q.element_size()]
    written = block_for(result.shape[2], most_written)
    grid = (
        len(result) * triton.cdiv(result.shape[1], tokens),
        triton.cdiv(result.shape[2], written),
    )
    return grid, {
        "KEY_WIDTH": q.shape[2],
        "VALUE_WIDTH": v.shape[2],
        "TOKENS": tokens,
        "SLICE": channels,
        "WRITTEN": written,
        "PRECISION": dot_precision(torch.backends.cuda.matmul),
        **LAUNCH,
    }


def forward(q: Tensor, k: Tensor, v: Tensor, out: Tensor, stats: Tensor, scale: float) -> None:
    """Fill `out`, and `stats` (B, N, 2) with each softmax's largest logit and reciprocal sum."""
    grid, constants = _plan(q, v, out)
    launch(_forward_kernel, grid, q, k, v, out, stats, scale, q.shape[1], k.shape[1], **constants)


def backward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    stats: Tensor,
    grad_out: Tensor,
    grad_q: Tensor,
    grad_k: Tensor,
    grad_v: Tensor,
    scale: float,
) -> None:
    """Fill the three gradients."""
    mean_grad = stats.new_empty(stats.shape[:2])
    tokens, channels, _ = TILES[q.element_size()]
    rows = mean_grad.numel()
    sizes = (rows, v.shape[2], tokens, channels)
    launch(_mean_grad_kernel, (triton.cdiv(rows, tokens),), out, grad_out, mean_grad, *sizes)
    for name, gradient in (("q", grad_q), ("k", grad_k), ("v", grad_v)):
        sides = (q, k, grad_out, v) if name == "q" else (k, q, v, grad_out)
        counts = (sides[0].shape[1], sides[1].shape[1])
        grid, constants = _plan(q, v, gradient)
        arguments = (*sides, stats, mean_grad, gradient, scale, *counts)
        launch(_gradient_kernel, grid, *arguments, OF=name, **constants)
