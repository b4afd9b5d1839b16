"""Max pooling that keeps a byte for each result, where PyTorch keeps eight and the whole input."""

import torch
from torch import Tensor
from torch.nn import functional as F

from fastsod.ops.dispatch import REFERENCE, choose_backend, launch
from fastsod.ops.layers.maps import Pair, dense_map, not_a_map, same_on_both_axes, window_sizes
from fastsod.ops.registry import Context, register
from fastsod.ops.tensors import empty_map

LARGEST_SIDE = 16


def pooled_size(features: Tensor, window: list[int], ceil_mode: bool) -> list[int]:
    """As PyTorch has it: rounded up, the last window must still start inside the map."""
    side, stride, padding = window
    counts = [
        (n + 2 * padding - side + ceil_mode * (stride - 1)) // stride + 1
        for n in features.shape[2:]
    ]
    return [
        count - 1 if (count - 1) * stride >= length + padding else count
        for count, length in zip(counts, features.shape[2:], strict=True)
    ]


def max_pool2d(
    features: Tensor,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    dilation: Pair = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """F.max_pool2d: (B, C, H, W) -> (B, C, H', W')."""
    side, step, margin, reach = map(
        same_on_both_axes, (kernel_size, stride or kernel_size, padding, dilation)
    )
    window, unsupported = [side or 0, step or 0, margin or 0], not_a_map(features)
    if (
        None in (side, step, margin)
        or reach != 1
        or not 0 <= 2 * window[2] <= window[0] <= LARGEST_SIDE
    ):
        unsupported = f"its window is not a square of up to {LARGEST_SIDE} pixels"
    elif not unsupported and (
        min(window[:2]) < 1 or min(pooled_size(features, window, ceil_mode)) < 1
    ):
        unsupported = "its window does not fit"
    if (backend := choose_backend("max_pool", features, unsupported)) == REFERENCE:
        return F.max_pool2d(features, kernel_size, stride, padding, dilation, ceil_mode)
    out: Tensor = _forward_op(features, window, ceil_mode, backend)[0]
    return out


def _forward(
    features: Tensor, window: list[int], ceil_mode: bool, backend: str
) -> tuple[Tensor, Tensor]:
    """The result, and where in its window each maximum was. `window`: side, stride, padding."""
    out, argmax = _forward_outputs(features, window, ceil_mode)
    sizes = window_sizes(features, out, *window)
    launch("max_pool", backend, out.device, dense_map(features), out, argmax, sizes)
    return out, argmax


def _forward_outputs(
    features: Tensor, window: list[int], ceil_mode: bool, *_: str
) -> tuple[Tensor, Tensor]:
    out = empty_map(features, features.shape[1], pooled_size(features, window, ceil_mode))
    return out, torch.empty_like(out, dtype=torch.uint8)


def _backward(
    grad_out: Tensor, size: list[int], argmax: Tensor, window: list[int], backend: str
) -> Tensor:
    grad = _backward_output(grad_out, size)
    sizes = window_sizes(grad, argmax, *window)
    launch("max_pool_backward", backend, grad.device, dense_map(grad_out), argmax, grad, sizes)
    return grad


def _backward_output(grad_out: Tensor, size: list[int], *_: object) -> Tensor:
    return empty_map(grad_out, grad_out.shape[1], size)


def _save(
    ctx: Context, inputs: tuple[Tensor, list[int], bool, str], output: tuple[Tensor, Tensor]
) -> None:
    features, ctx.window, _, ctx.backend = inputs
    ctx.size = list(features.shape[2:])
    ctx.save_for_backward(output[1])


def _differentiate(ctx: Context, grad_out: Tensor) -> tuple[Tensor | None, ...]:
    return (
        _backward_op(grad_out, ctx.size, *ctx.saved_tensors, ctx.window, ctx.backend),
        None,
        None,
        None,
    )


_forward_op = register("max_pool2d", _forward, _forward_outputs, (_save, _differentiate))
_backward_op = register("max_pool2d_backward", _backward, _backward_output)
