"""Non-local attention as large matrix tiles, a chunk of queries at a time.

Heads 512 wide do not fit a fused tile, which would have to recompute its logits for every slice of
the result. So one kernel writes a chunk's weights to scratch memory of a fixed size, and a second
multiplies them: two products forward and five backward, each with enough tiles to fill a GPU.
Tensors are dense (B, tokens, width), with the width padded by zeros to a multiple of 16.
"""

from collections.abc import Iterator
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn import functional as F

from fastsod.ops.precision import product_precision

from .runtime import add_product, ceil_div, dense, launch, launch_options, load_tile, store_tile

# By precision: a tile's side, its depth, warps and pipeline stages. All fit the 99 KB of shared
# memory of consumer cards.
TILES = {"half": (128, 64, 8, 3), "tf32": (64, 32, 4, 2), "tf32x3": (64, 32, 8, 2)}
WIDTH_STEP = 16  # Narrower steps would leave rows unaligned, and loads a value at a time.
MEAN_TILE = 32
SCRATCH_BYTES = 128 * 2**20


@triton.jit
def _load_lines(
    matrix: tl.tensor,
    stride: tl.tensor,
    first: tl.tensor,
    count: tl.tensor,
    start: tl.tensor,
    length: tl.tensor,
    ARE_COLUMNS: tl.constexpr,
    SIDE: tl.constexpr,
    DEPTH: tl.constexpr,
) -> tl.tensor:
    """(SIDE, DEPTH) of a matrix's `count` rows or columns, each `length` long; zeros beyond."""
    lines, along = tl.arange(0, SIDE)[:, None], tl.arange(0, DEPTH)[None, :]
    if ARE_COLUMNS:
        pointers = matrix + (tl.cast(start, tl.int64) * stride + first) + (along * stride + lines)
    else:
        pointers = matrix + (tl.cast(first, tl.int64) * stride + start) + (lines * stride + along)
    return tl.load(pointers, mask=(first + lines < count) & (start + along < length), other=0.0)


@triton.jit
def _locate(
    program: tl.tensor, rows: tl.tensor, columns: tl.tensor, SIDE: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The image, first row and first column of a program's tile of a (B, rows, columns) result."""
    down, across = tl.cdiv(rows, SIDE), tl.cdiv(columns, SIDE)
    image = (program // (down * across)).to(tl.int64)
    return image, program // across % down * SIDE, program % across * SIDE


@triton.jit
def _row_products(
    left: tl.tensor,
    right: tl.tensor,
    queries: tl.tensor,
    keys: tl.tensor,
    WIDTH: tl.constexpr,
    SIDE: tl.constexpr,
    DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
) -> tl.tensor:
    """This program's tile of left @ right.T, in fp32."""
    image, query, key = _locate(tl.program_id(0), queries, keys, SIDE)
    left += image * queries * WIDTH
    right += image * keys * WIDTH
    products = tl.zeros((SIDE, SIDE), tl.float32)
    for start in range(0, WIDTH, DEPTH):
        a = _load_lines(left, WIDTH, query, queries, start, WIDTH, False, SIDE, DEPTH)
        b = _load_lines(right, WIDTH, key, keys, start, WIDTH, False, SIDE, DEPTH)
        products = add_product(products, a, tl.trans(b), PRECISION)
    return products


@triton.jit
def _scratch_tile(
    scratch: tl.tensor, queries: tl.tensor, keys: tl.tensor, SIDE: tl.constexpr
) -> tl.tensor:
    """This program's tile of a (B, queries, keys) matrix, whose rows are padded to whole tiles."""
    image, query, key = _locate(tl.program_id(0), queries, keys, SIDE)
    stride, lines = tl.cdiv(keys, SIDE) * SIDE, tl.arange(0, SIDE)
    corner = scratch + ((image * queries + query) * stride + key)
    return corner + (lines[:, None] * stride + lines[None, :])


@triton.jit
def _weight(logits: tl.tensor, largest: tl.tensor) -> tl.tensor:
    """exp(logits − largest), with an excess from rounding cut off and NaN kept."""
    return tl.exp(tl.minimum(logits - largest, 0.0, propagate_nan=tl.PropagateNan.ALL))


@triton.jit(do_not_specialize=["queries", "keys"])
def _weights_kernel(
    q: tl.tensor,
    k: tl.tensor,
    weights: tl.tensor,
    tile_stats: tl.tensor,
    scale: tl.tensor,
    queries: tl.tensor,
    keys: tl.tensor,
    KEY_WIDTH: tl.constexpr,
    SIDE: tl.constexpr,
    DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """Weights relative to each row's largest logit in the tile; then that logit and their sum."""
    image, query, key = _locate(tl.program_id(0), queries, keys, SIDE)
    lines = tl.arange(0, SIDE)
    logits = _row_products(q, k, queries, keys, KEY_WIDTH, SIDE, DEPTH, PRECISION)
    logits = tl.where((key + lines < keys)[None, :], logits * scale, float("-inf"))
    largest = tl.maximum(tl.max(logits, axis=1), -3.4e38)  # finite, so that -inf logits weigh zero
    values = _weight(logits, largest[:, None])
    has_query = query + lines < queries
    tl.store(_scratch_tile(weights, queries, keys, SIDE), values, mask=has_query[:, None])
    stats = tile_stats + 2 * ((image * tl.cdiv(keys, SIDE) + key // SIDE) * queries + query + lines)
    tl.store(stats, largest, mask=has_query)
    tl.store(stats + 1, tl.sum(values, axis=1), mask=has_query)


@triton.jit(do_not_specialize=["softmaxes", "queries", "keys"])
def _attend_kernel(
    weights: tl.tensor,
    tile_stats: tl.tensor,
    v: tl.tensor,
    out: tl.tensor,
    softmaxes: tl.tensor,
    queries: tl.tensor,
    keys: tl.tensor,
    WIDTH: tl.constexpr,
    SIDE: tl.constexpr,
    DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    image, query, channel = _locate(tl.program_id(0), queries, WIDTH, SIDE)
    lines, tiles = tl.arange(0, SIDE), tl.cdiv(keys, SIDE)
    has_query, stride = query + lines < queries, tiles * SIDE
    stats = tile_stats + 2 * (image * tiles * queries + query + lines)

    largest, total = tl.full((SIDE,), -3.4e38, tl.float32), tl.zeros((SIDE,), tl.float32)
    for tile in range(tiles):
        own_largest = tl.load(stats + 2 * tile * queries, mask=has_query, other=0.0)
        own_total = tl.load(stats + 2 * tile * queries + 1, mask=has_query, other=1.0)
        raised = tl.maximum(largest, own_largest)
        total = total * tl.exp(largest - raised) + own_total * tl.exp(own_largest - raised)
        largest = raised

    weights += image * queries * stride
    v += image * keys * WIDTH
    attended = tl.zeros((SIDE, SIDE), tl.float32)
    for start in range(0, keys, DEPTH):
        own_largest = tl.load(stats + 2 * (start // SIDE) * queries, mask=has_query, other=0.0)
        a = _load_lines(weights, stride, query, queries, start, stride, False, SIDE, DEPTH)
        b = _load_lines(v, WIDTH, channel, WIDTH, start, keys, True, SIDE, DEPTH)
        a = (a * tl.exp(own_largest - largest)[:, None]).to(b.dtype)
        attended = add_product(attended, a, tl.trans(b), PRECISION)

    rows = image * queries + query + lines
    store_tile(out, rows, has_query, channel + lines, WIDTH, attended / total[:, None])
    if channel == 0:
        tl.store(softmaxes + 2 * rows, largest, mask=has_query)
        tl.store(softmaxes + 2 * rows + 1, 1 / total, mask=has_query)


@triton.jit(do_not_specialize=["row_count"])
def _mean_grad_kernel(
    out: tl.tensor,
    grad_out: tl.tensor,
    mean_grad: tl.tensor,
    row_count: tl.tensor,
    WIDTH: tl.constexpr,
    SIDE: tl.constexpr,
) -> None:
    """The weighted mean of a softmax's incoming gradients, which is out · grad_out."""
    rows = tl.program_id(0).to(tl.int64) * SIDE + tl.arange(0, SIDE)
    has_row = rows < row_count
    products = tl.zeros((SIDE, SIDE), tl.float32)
    for start in range(0, WIDTH, SIDE):
        channels = start + tl.arange(0, SIDE)
        values = load_tile(out, rows, has_row, channels, WIDTH).to(tl.float32)
        products += values * load_tile(grad_out, rows, has_row, channels, WIDTH).to(tl.float32)
    tl.store(mean_grad + rows, tl.sum(products, axis=1), mask=has_row)


@triton.jit(do_not_specialize=["softmaxes", "mean_grad", "queries", "keys"])
def _logit_gradients_kernel(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    grad_out: tl.tensor,
    softmaxes: tl.tensor,
    mean_grad: tl.tensor,
    weights: tl.tensor,
    grad_logits: tl.tensor,
    scale: tl.tensor,
    queries: tl.tensor,
    keys: tl.tensor,
    KEY_WIDTH: tl.constexpr,
    VALUE_WIDTH: tl.constexpr,
    SIDE: tl.constexpr,
    DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """The softmax's weights again, and the gradients of its scaled logits."""
    image, query, key = _locate(tl.program_id(0), queries, keys, SIDE)
    lines = tl.arange(0, SIDE)
    rows, has_query = image * queries + query + lines, query + lines < queries
    has_key = (key + lines < keys)[None, :]

    logits = _row_products(q, k, queries, keys, KEY_WIDTH, SIDE, DEPTH, PRECISION)
    grads = _row_products(grad_out, v, queries, keys, VALUE_WIDTH, SIDE, DEPTH, PRECISION)
    largest = tl.load(softmaxes + 2 * rows, mask=has_query, other=0.0)[:, None]
    inverse_total = tl.load(softmaxes + 2 * rows + 1, mask=has_query, other=0.0)[:, None]
    values = tl.where(has_key, _weight(logits * scale, largest) * inverse_total, 0.0)
    grads = values * (grads - tl.load(mean_grad + rows, mask=has_query, other=0.0)[:, None])
    tl.store(_scratch_tile(weights, queries, keys, SIDE), values, mask=has_query[:, None])
    tl.store(_scratch_tile(grad_logits, queries, keys, SIDE), grads, mask=has_query[:, None])


@triton.jit
def _write_gradient(
    program: tl.tensor,
    scratch: tl.tensor,
    factor: tl.tensor,
    gradient: tl.tensor,
    running: tl.tensor,
    scale: tl.tensor,
    queries: tl.tensor,
    keys: tl.tensor,
    adds: tl.tensor,
    OF_KEYS: tl.constexpr,
    WIDTH: tl.constexpr,
    SIDE: tl.constexpr,
    DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """A tile of scale · scratch @ factor, with `scratch` transposed for a gradient OF_KEYS.

    If it `adds`, that goes on top of the earlier chunks' fp32 sum, which is `running`.
    """
    stride = tl.cdiv(keys, SIDE) * SIDE
    if OF_KEYS:
        own, other, line_count, length = keys, queries, stride, queries
    else:
        own, other, line_count, length = queries, keys, queries, stride
    image, first, channel = _locate(program, own, WIDTH, SIDE)
    scratch += image * queries * stride
    factor += image * other * WIDTH
    total = tl.zeros((SIDE, SIDE), tl.float32)
    for start in range(0, other, DEPTH):
        a = _load_lines(scratch, stride, first, line_count, start, length, OF_KEYS, SIDE, DEPTH)
        b = _load_lines(factor, WIDTH, channel, WIDTH, start, other, True, SIDE, DEPTH)
        total = add_product(total, a, tl.trans(b), PRECISION)

    lines = tl.arange(0, SIDE)
    rows, has_row = image * own + first + lines, first + lines < own
    total *= scale
    if OF_KEYS and adds != 0:
        total += load_tile(running, rows, has_row, channel + lines, WIDTH)
        store_tile(running, rows, has_row, channel + lines, WIDTH, total)
    store_tile(gradient, rows, has_row, channel + lines, WIDTH, total)


@triton.jit(do_not_specialize=["queries", "keys", "first_of_k", "first_of_v", "adds"])
def _gradients_kernel(
    weights: tl.tensor,
    grad_logits: tl.tensor,
    q: tl.tensor,
    k: tl.tensor,
    grad_out: tl.tensor,
    grad_q: tl.tensor,
    grad_k: tl.tensor,
    grad_v: tl.tensor,
    running_k: tl.tensor,
    running_v: tl.tensor,
    scale: tl.tensor,
    queries: tl.tensor,
    keys: tl.tensor,
    first_of_k: tl.tensor,
    first_of_v: tl.tensor,
    adds: tl.tensor,
    KEY_WIDTH: tl.constexpr,
    VALUE_WIDTH: tl.constexpr,
    SIDE: tl.constexpr,
    DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """All three gradients in one launch, because a chunk's queries alone may not fill a GPU."""
    program = tl.program_id(0)
    # fmt: off
    if program < first_of_k:
        _write_gradient(program, grad_logits, k, grad_q, running_k, scale, queries, keys,
                        adds, False, KEY_WIDTH, SIDE, DEPTH, PRECISION)
    elif program < first_of_v:
        _write_gradient(program - first_of_k, grad_logits, q, grad_k, running_k, scale,
                        queries, keys, adds, True, KEY_WIDTH, SIDE, DEPTH, PRECISION)
    else:
        _write_gradient(program - first_of_v, weights, grad_out, grad_v, running_v, 1.0,
                        queries, keys, adds, True, VALUE_WIDTH, SIDE, DEPTH, PRECISION)
    # fmt: on


class _Plan:
    """A call's tiles, and its chunks: as many images, or queries of one, as fit the scratch."""

    def __init__(self, q: Tensor, k: Tensor, matrices: int) -> None:
        self.side, depth, warps, stages = TILES[precision := product_precision(q.dtype)]
        self.constants: dict[str, Any] = {"SIDE": self.side, "DEPTH": depth, "PRECISION": precision}
        self.constants |= launch_options(warps, stages)
        self._batch, self._queries, _ = q.shape
        self.key_tiles = self.tiles(k.shape[1])
        rows = SCRATCH_BYTES // (matrices * self.key_tiles * self.side * q.element_size())
        rows = max(rows // self.side, 1) * self.side
        self.cuts_images = rows < self._queries
        self._images = min(self._batch, max(rows // self._queries, 1))
        self.rows = min(rows, self._queries) * self._images

    def tiles(self, length: int) -> int:
        return ceil_div(length, self.side)

    def programs(self, result: Tensor, columns: int) -> int:
        return result.shape[0] * self.tiles(result.shape[1]) * self.tiles(columns)

    def scratch(self, like: Tensor) -> Tensor:
        return like.new_empty((self.rows, self.key_tiles * self.side))

    def chunks(self, by_query: list[Tensor], by_key: list[Tensor]) -> Iterator[list[Tensor]]:
        """Each chunk's dense part of every tensor."""
        if self.rows == self._batch * self._queries:
            yield by_query + by_key
            return
        queries = self.rows // self._images
        for image in range(0, self._batch, self._images):
            images = slice(image, image + self._images)
            for first in range(0, self._queries, queries):
                parts = [tensor[images, first : first + queries] for tensor in by_query]
                yield parts + [tensor[images] for tensor in by_key]


def _padded(tensor: Tensor) -> Tensor:
    spare = -tensor.shape[2] % WIDTH_STEP
    return dense(F.pad(tensor, (0, spare)) if spare else tensor)


def _cut_back(tensor: Tensor, width: int) -> Tensor:
    return tensor if tensor.shape[2] == width else tensor[..., :width].contiguous()


def empty_notes(q: Tensor, k: Tensor, for_backward: bool) -> tuple[Tensor, Tensor]:
    """Room for each softmax's largest logit and reciprocal sum. No weights are kept.

    Folded into one log-sum-exp, the sum would be rounded away beside a logit of 1e4.
    """
    softmaxes = q.new_empty((q.shape[0], q.shape[1], 2), dtype=torch.float32)
    return softmaxes, softmaxes.new_empty(0)


def forward(
    q: Tensor, k: Tensor, v: Tensor, softmaxes: Tensor, kept: Tensor, scale: float
) -> Tensor:
    own_width, (q, k, v) = v.shape[2], map(_padded, (q, k, v))
    plan, (_, keys, width) = _Plan(q, k, matrices=1), v.shape
    result = q.new_empty((q.shape[0], q.shape[1], width))
    weights, tile_stats = plan.scratch(q), softmaxes.new_empty(2 * plan.rows * plan.key_tiles)
    chunks = plan.chunks([q, result, softmaxes], [k, v])
    for queries, out, stats, own_k, own_v in chunks:
        counts = (queries.shape[1], keys)
        arguments = (queries, own_k, weights, tile_stats, scale, *counts, q.shape[2])
        launch(_weights_kernel, (plan.programs(out, keys),), *arguments, **plan.constants)
        tensors = (weights, tile_stats, own_v, out, stats)
        launch(
            _attend_kernel, (plan.programs(out, width),), *tensors, *counts, width, **plan.constants
        )
    return _cut_back(result, own_width)


def backward(
    saved: list[Tensor], softmaxes: Tensor, kept: Tensor, grad_out: Tensor, scale: float
) -> list[Tensor]:
    """The gradients of q, k and v, from those three and the result."""
    q, k, v, out, grad_out = map(_padded, (*saved, grad_out))
    plan, keys, widths = _Plan(q, k, matrices=2), k.shape[1], (q.shape[2], v.shape[2])
    mean_grad, rows = softmaxes.new_empty(q.shape[:2]), q.shape[0] * q.shape[1]
    arguments = (out, grad_out, mean_grad, rows, widths[1], MEAN_TILE)
    launch(_mean_grad_kernel, (ceil_div(rows, MEAN_TILE),), *arguments)

    grads = [tensor.new_empty(tensor.shape) for tensor in (q, k, v)]
    # An image's chunks add up their keys' gradients in fp32.
    running = [
        softmaxes.new_zeros(tensor.shape if plan.cuts_images else (len(q), 0)) for tensor in (k, v)
    ]
    scratch = plan.scratch(q), plan.scratch(q)
    by_query = [q, grad_out, softmaxes, mean_grad, grads[0]]
    chunks = plan.chunks(by_query, [k, v, *grads[1:], *running])
    for queries, incoming, stats, means, grad_q, own_k, own_v, *of_keys in chunks:
        sizes = (scale, queries.shape[1], keys)
        launch(
            _logit_gradients_kernel,
            (plan.programs(queries, keys),),
            *(queries, own_k, own_v, incoming, stats, means, *scratch, *sizes, *widths),
            **plan.constants,
        )
        first_of_k = plan.programs(grad_q, widths[0])
        first_of_v = first_of_k + plan.programs(own_k, widths[0])
        launch(
            _gradients_kernel,
            (first_of_v + plan.programs(own_v, widths[1]),),
            *(*scratch, queries, own_k, incoming, grad_q, *of_keys, *sizes),
            *(first_of_k, first_of_v, int(plan.cuts_images), *widths),
            **plan.constants,
        )
    return [_cut_back(grad, own.shape[2]) for grad, own in zip(grads, saved, strict=False)]
