"""BatchNorm and its activation in one pass on the CPU."""

from typing import Any, cast

import torch
from torch import Tensor, nn

from fastsod.backend import current_backend
from fastsod.ops.dispatch import launch
from fastsod.ops.fixed import from_weights
from fastsod.ops.maps import activation_of, dense_map, needs_grad, pixel_sizes, runs_kernel
from fastsod.ops.registration import register
from fastsod.tensors import as_dtype, dense_float, empty_map

_ORIGIN = "_fastsod_origin"


def normalise(features: Tensor, norm: nn.Module, activation: nn.Module | None) -> Tensor:
    """`activation(norm(features))`, which is also the reference."""
    if (
        type(norm) is nn.BatchNorm2d
        and runs_kernel(features)
        and features.shape[1] == norm.num_features
    ):
        if norm.training and features.numel() > norm.num_features:
            return _by_batch(dense_map(features), norm, activation)
        slope, is_hard_swish = activation_of(activation)
        if not norm.training and not needs_grad(features, norm.weight, norm.bias, slope):
            options = (_running_statistics(norm), slope, is_hard_swish, current_backend())
            return cast(Tensor, apply_statistics(dense_map(features), *options))
    normalised: Tensor = norm(features)
    return normalised if activation is None else activation(normalised)


def running_scale(norm: nn.BatchNorm2d) -> Tensor:
    assert norm.running_var is not None
    return norm.weight * (norm.running_var + norm.eps).rsqrt()


@from_weights
def _running_statistics(norm: nn.BatchNorm2d) -> Tensor:
    assert norm.running_mean is not None
    return torch.stack([norm.running_mean, running_scale(norm), norm.bias]).float()


def _by_batch(features: Tensor, norm: Any, activation: nn.Module | None) -> Tensor:
    slope, is_hard_swish = activation_of(activation)
    weight, bias = dense_float(norm.weight), dense_float(norm.bias)
    out, statistics = _forward_op(
        features, weight, bias, slope, is_hard_swish, norm.eps, current_backend()
    )
    with torch.no_grad():
        count = features.numel() // features.shape[1]
        norm.num_batches_tracked += 1
        momentum = 1 / float(norm.num_batches_tracked) if norm.momentum is None else norm.momentum
        mean, _, _, variance = as_dtype(statistics, norm.running_mean.dtype)
        norm.running_mean.lerp_(mean, momentum)
        norm.running_var.lerp_(variance * (count / (count - 1)), momentum)
    if out.requires_grad and not torch.compiler.is_compiling():
        setattr(out, _ORIGIN, (out._version, (features, statistics, slope), is_hard_swish))
    return cast(Tensor, out)


def origin_of(features: Tensor) -> tuple[tuple[Tensor, ...], bool] | None:
    """If `normalise` made this map, what `apply_statistics` takes to make it again.

    Autograd keeps those tensors anyway, so a convolution that saves them saves no map of its own.
    """
    version, tensors, is_hard_swish = getattr(features, _ORIGIN, (None, (), False))
    return (tensors, is_hard_swish) if tensors and version == features._version else None


def _apply(
    features: Tensor, statistics: Tensor, slope: Tensor, is_hard_swish: bool, backend: str
) -> Tensor:
    out, activation = _map_like(features), (slope.data_ptr(), is_hard_swish)
    launch(
        "normalise", backend, out.device, features, statistics, activation, out, pixel_sizes(out)
    )
    return out


def _map_like(features: Tensor, *_: Any) -> Tensor:
    return empty_map(features, features.shape[1])


def _forward(
    features: Tensor,
    weight: Tensor,
    bias: Tensor,
    slope: Tensor,
    is_hard_swish: bool,
    epsilon: float,
    backend: str,
) -> tuple[Tensor, Tensor]:
    statistics = weight.new_empty(4, len(weight))
    arguments = (features, weight, bias, epsilon, statistics, pixel_sizes(features))
    launch("find_statistics", backend, features.device, *arguments)
    return _apply(features, statistics, slope, is_hard_swish, backend), statistics


def _forward_outputs(features: Tensor, weight: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return _map_like(features), weight.new_empty(4, len(weight))


def _backward(
    grad_out: Tensor,
    features: Tensor,
    statistics: Tensor,
    slope: Tensor,
    is_hard_swish: bool,
    epsilon: float,
    backend: str,
) -> tuple[Tensor, Tensor]:
    grads = _backward_outputs(grad_out, features, statistics)
    inputs = (dense_map(grad_out), features, statistics, (slope.data_ptr(), is_hard_swish), epsilon)
    launch("normalise_backward", backend, features.device, *inputs, *grads, pixel_sizes(features))
    return grads


def _backward_outputs(
    _: Tensor, features: Tensor, statistics: Tensor, *__: Any
) -> tuple[Tensor, Tensor]:
    return _map_like(features), statistics.new_empty(3, features.shape[1])


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    features, _, _, slope, *ctx.options = inputs
    ctx.save_for_backward(features, output[1], slope)


def _differentiate(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
    grad, (weight, bias, slopes) = _backward_op(grad_out, *ctx.saved_tensors, *ctx.options)
    slope = slopes.sum(0, keepdim=True) if ctx.needs_input_grad[3] else None
    return grad, weight, bias, slope, None, None, None


apply_statistics = register("apply_statistics", _apply, _map_like)
_forward_op = register("normalise", _forward, _forward_outputs, (_save, _differentiate))
_backward_op = register("normalise_backward", _backward, _backward_outputs)
