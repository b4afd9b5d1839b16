"""Max pooling that keeps a byte for each result, where PyTorch keeps eight and the whole input."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from fastsod.backend import current_backend
from fastsod.ops.dispatch import launch
from fastsod.ops.maps import dense_map, runs_kernel, window_sizes
from fastsod.ops.registration import register
from fastsod.tensors import empty_map

LARGEST_SIDE = 16


def max_pool(
    features: Tensor, side: int, stride: int | None = None, padding: int = 0, ceil: bool = True
) -> Tensor:
    """As `F.max_pool2d`, which is the reference, for a stride of at most `side`."""
    stride = stride or side
    if runs_kernel(features) and side <= LARGEST_SIDE:
        size = [
            (n + 2 * padding - side + ceil * (stride - 1)) // stride + 1 for n in features.shape[2:]
        ]
        starts_inside = all(
            (n - 1) * stride - padding < m for n, m in zip(size, features.shape[2:], strict=True)
        )
        if min(size) > 0 and starts_inside and 2 * padding <= side:
            out: Tensor = _forward_op(
                dense_map(features), size, [side, stride, padding], current_backend()
            )[0]
            return out
    return F.max_pool2d(features, side, stride, padding, ceil_mode=ceil)


def _forward(
    features: Tensor, size: list[int], window: list[int], backend: str
) -> tuple[Tensor, Tensor]:
    out, marks = _forward_outputs(features, size)
    launch(
        "max_pool", backend, out.device, features, out, marks, window_sizes(features, out, window)
    )
    return out, marks


def _forward_outputs(features: Tensor, size: list[int], *_: Any) -> tuple[Tensor, Tensor]:
    out = empty_map(features, features.shape[1], size)
    return out, torch.empty_like(out, dtype=torch.uint8)


def _backward(
    grad_out: Tensor, size: list[int], marks: Tensor, window: list[int], backend: str
) -> Tensor:
    grad = _backward_output(grad_out, size)
    arguments = (dense_map(grad_out), marks, grad, window_sizes(grad, marks, window))
    launch("max_pool_backward", backend, grad.device, *arguments)
    return grad


def _backward_output(grad_out: Tensor, size: list[int], *_: Any) -> Tensor:
    return empty_map(grad_out, grad_out.shape[1], size)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    features, _, *ctx.options = inputs
    ctx.size = list(features.shape[2:])
    ctx.save_for_backward(output[1])


def _differentiate(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
    return _backward_op(grad_out, ctx.size, *ctx.saved_tensors, *ctx.options), None, None, None


_forward_op = register("max_pool", _forward, _forward_outputs, (_save, _differentiate))
_backward_op = register("max_pool_backward", _backward, _backward_output)
