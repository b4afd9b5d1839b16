"""The convolutions of a mobile encoder that stride, or that treat each channel by itself."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fastsod.backend import current_backend
from fastsod.ops.checks import autocast
from fastsod.ops.dispatch import launch
from fastsod.ops.maps import (
    LINEAR,
    Activation,
    activation_of,
    dense_map,
    needs_grad,
    runs_kernel,
    window_sizes,
)
from fastsod.ops.registration import register
from fastsod.tensors import dense_float, empty_map


class StridedFilter:
    """A (C_out, C, k, k) weight, or a depthwise (C, 1, k, k) one, which has a CPU kernel."""

    def __init__(self, weight: Tensor, bias: Tensor | None, stride: int, is_fixed: bool) -> None:
        self.weight, self.bias, self.stride, self.is_fixed = weight, bias, stride, is_fixed
        self.is_depthwise = weight.shape[1] == 1
        if self.is_depthwise and weight.is_cpu:
            self._taps = dense_float(weight[:, 0].permute(1, 2, 0))

    def __call__(self, features: Tensor, activation: nn.Module | None = None) -> Tensor:
        (features,), (channels, _, side, _) = autocast(features), self.weight.shape
        fits = self.is_depthwise and self.weight.is_cpu and features.shape[1] == channels
        if fits and runs_kernel(features):
            features, backend = dense_map(features), current_backend()
            if self.is_fixed and not needs_grad(features):
                bias = None if self.bias is None else dense_float(self.bias)
                return _convolve(
                    features, self._taps, bias, activation_of(activation), self.stride, backend
                )
            out: Tensor = _forward_op(features, self._taps, self.stride, backend)
            out = out if self.bias is None else out + self.bias.to(out.dtype)[:, None, None]
        else:
            groups = channels if self.is_depthwise else 1
            out = F.conv2d(features, self.weight, self.bias, self.stride, side // 2, groups=groups)
        return out if activation is None else activation(out)


def _convolve(
    features: Tensor,
    taps: Tensor,
    bias: Tensor | None,
    activation: Activation,
    stride: int,
    backend: str,
) -> Tensor:
    out = _forward_output(features, taps, stride)
    sizes = window_sizes(features, out, [len(taps), stride, len(taps) // 2])
    launch("depthwise", backend, out.device, features, taps, bias, activation.address(), out, sizes)
    return out


def _forward(features: Tensor, taps: Tensor, stride: int, backend: str) -> Tensor:
    return _convolve(features, taps, None, LINEAR, stride, backend)


def _forward_output(features: Tensor, _: Tensor, stride: int, *__: Any) -> Tensor:
    return empty_map(features, features.shape[1], [-(-n // stride) for n in features.shape[2:]])


def _backward(
    grad_out: Tensor, features: Tensor, taps: Tensor, stride: int, backend: str
) -> tuple[Tensor, Tensor]:
    grads = _backward_outputs(grad_out, features, taps)
    sizes = window_sizes(features, grad_out, [len(taps), stride, len(taps) // 2])
    arguments = (dense_map(grad_out), features, taps, *grads, sizes)
    launch("depthwise_backward", backend, taps.device, *arguments)
    return grads


def _backward_outputs(_: Tensor, features: Tensor, taps: Tensor, *__: Any) -> tuple[Tensor, Tensor]:
    return empty_map(features, features.shape[1]), torch.empty_like(taps)


def _save(ctx: Any, inputs: tuple[Any, ...], _: Any) -> None:
    features, taps, *ctx.options = inputs
    ctx.save_for_backward(features, taps)


def _differentiate(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
    return *_backward_op(grad_out, *ctx.saved_tensors, *ctx.options), None, None


_forward_op = register("depthwise", _forward, _forward_output, (_save, _differentiate))
_backward_op = register("depthwise_backward", _backward, _backward_outputs)
