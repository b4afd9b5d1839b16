"""BatchNorm, a residual and an activation in one pass."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from fastsod.ops.checks import check_tensor
from fastsod.ops.dispatch import REFERENCE, choose_backend, launch
from fastsod.ops.layers.activation import (
    IDENTITY,
    Slope,
    activate,
    for_kernel,
    has_one_slope,
    slope_tensor,
)
from fastsod.ops.layers.maps import dense_map, is_like, not_a_map, pixel_sizes
from fastsod.ops.registry import Context, overridable, register
from fastsod.ops.tensors import as_dtype, dense_float, empty_map, needs_grad


class Recipe(NamedTuple):
    """How to make a normalised map again, from tensors that autograd keeps anyway.

    A convolution that saves this in place of its input saves no map of its own.
    """

    features: Tensor
    statistics: Tensor
    slope: Tensor | None
    activation: str


def running_statistics(
    mean: Tensor, variance: Tensor, weight: Tensor, bias: Tensor, eps: float
) -> Tensor:
    """(3, C): the mean to subtract, the scale, and the bias."""
    dtype = torch.promote_types(mean.dtype, torch.float32)
    return torch.stack([mean, weight * (variance.to(dtype) + eps).rsqrt(), bias])


def _unsupported(features: Tensor, vectors: list[Tensor | None], training: bool) -> str | None:
    if problem := not_a_map(features):
        return problem
    if not all(item is not None and item.shape == features.shape[1:2] for item in vectors):
        return "it lacks a weight, a bias or running statistics for each channel"
    if {item.dtype for item in vectors if item is not None} - {torch.float32, features.dtype}:
        return "its arguments do not fit one another"
    if training and features.numel() == features.shape[1]:
        return "it has one value a channel"
    if not training and needs_grad(features, *vectors):
        return "the kernel has no gradient in evaluation mode"
    return None


@overridable
def batch_norm_act(
    features: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    residual: Tensor | None = None,
    activation: str = IDENTITY,
    slope: Slope = None,
    statistics: Tensor | None = None,
) -> tuple[Tensor, Recipe | None]:
    """activation(F.batch_norm(features) + residual) for a (B, C, H, W) map, and how to remake it.

    `statistics` is `running_statistics` of the other arguments, if that is known already.
    """
    vectors = [running_mean, running_var, weight, bias]
    backend = choose_backend("batch_norm", features, _unsupported(features, vectors, training))
    if backend == REFERENCE:
        out = F.batch_norm(
            features, running_mean, running_var, weight, bias, training, momentum, eps
        )
        return activate(out, activation, slope, residual), None
    assert running_mean is not None and running_var is not None  # noqa: PT018
    assert weight is not None and bias is not None  # noqa: PT018
    fits = has_one_slope(slope) and (
        residual is None or is_like(residual, features.shape, features)
    )
    if not fits or (not training and needs_grad(residual, slope)):
        stock = (running_mean, running_var, weight, bias, training, momentum, eps)
        out, _ = batch_norm_act(features, *stock, statistics=statistics)
        return activate(out, activation, slope, residual), None
    slope = slope_tensor(slope, features)
    if not training:
        if statistics is None:
            statistics = running_statistics(running_mean, running_var, weight, bias, eps)
        return apply_statistics(features, statistics, residual, slope, activation, backend), None

    features = dense_map(features)  # so that this copy, if it is one, is what autograd keeps
    out, statistics = _forward_op(features, weight, bias, residual, slope, activation, eps, backend)
    with torch.no_grad():
        count = features.numel() // features.shape[1]
        mean, _, _, variance = as_dtype(statistics, running_mean.dtype)
        running_mean.lerp_(mean, momentum)
        running_var.lerp_(variance * (count / (count - 1)), momentum)
    return out, Recipe(features, statistics, slope, activation) if residual is None else None


def _dense_residual(residual: Tensor | None, features: Tensor) -> Tensor | None:
    if residual is None:
        return None
    check_tensor("residual", residual, features.shape, (features.dtype,), features.device)
    return dense_map(residual)


def _apply(
    features: Tensor,
    statistics: Tensor,
    residual: Tensor | None,
    slope: Tensor | None,
    activation: str,
    backend: str,
) -> Tensor:
    check_tensor("statistics", statistics[:3], (3, features.shape[1]), (torch.float32,))
    inputs = (dense_map(features), statistics.contiguous(), _dense_residual(residual, features))
    out, fused = _map_like(features), for_kernel(activation, slope)
    launch("batch_norm_act", backend, out.device, *inputs, fused, out, pixel_sizes(out))
    return out


def _map_like(features: Tensor, *_: object) -> Tensor:
    return empty_map(features, features.shape[1])


def _forward(
    features: Tensor,
    weight: Tensor,
    bias: Tensor,
    residual: Tensor | None,
    slope: Tensor | None,
    activation: str,
    eps: float,
    backend: str,
) -> tuple[Tensor, Tensor]:
    """The result, and (4, C) statistics: mean, scale, bias and variance."""
    check_tensor("weight", weight, features.shape[1:2])
    check_tensor("bias", bias, features.shape[1:2])
    features, statistics = dense_map(features), _empty_statistics(features, 4)
    inputs = (features, dense_float(weight), dense_float(bias), eps)
    launch("find_statistics", backend, features.device, *inputs, statistics, pixel_sizes(features))
    return _apply(features, statistics, residual, slope, activation, backend), statistics


def _empty_statistics(features: Tensor, rows: int) -> Tensor:
    return features.new_empty(rows, features.shape[1], dtype=torch.float32)


def _forward_outputs(features: Tensor, *_: object) -> tuple[Tensor, Tensor]:
    return _map_like(features), _empty_statistics(features, 4)


def _backward(
    grad_out: Tensor,
    features: Tensor,
    statistics: Tensor,
    residual: Tensor | None,
    slope: Tensor | None,
    activation: str,
    eps: float,
    backend: str,
) -> list[Tensor]:
    """Gradients of the features; of the weight, bias and slope as (3, C); of any residual."""
    grad, vector_grads, *of_residual = grads = _backward_outputs(
        grad_out, features, statistics, residual
    )
    launch(
        "batch_norm_act_backward",
        backend,
        features.device,
        *(
            dense_map(grad_out),
            dense_map(features),
            statistics,
            _dense_residual(residual, features),
        ),
        *(for_kernel(activation, slope), eps),
        *(grad, of_residual[0] if of_residual else None, vector_grads, pixel_sizes(features)),
    )
    return grads


def _backward_outputs(
    _: Tensor, features: Tensor, __: Tensor, residual: Tensor | None, *___: object
) -> list[Tensor]:
    of_residual = [] if residual is None else [_map_like(features)]
    return [_map_like(features), _empty_statistics(features, 3), *of_residual]


def _save(ctx: Context, inputs: tuple[object, ...], output: tuple[Tensor, Tensor]) -> None:
    features, _, _, residual, slope, *ctx.options = inputs
    # Without an activation, the residual's gradient is the incoming one.
    ctx.save_for_backward(
        features, output[1], None if ctx.options[0] == IDENTITY else residual, slope
    )


def _differentiate(ctx: Context, grad_out: Tensor) -> tuple[Tensor | None, ...]:
    grad, (weight, bias, slopes), *of_residual = _backward_op(
        grad_out, *ctx.saved_tensors, *ctx.options
    )
    residual = (of_residual or [grad_out])[0] if ctx.needs_input_grad[3] else None
    slope = slopes.sum().reshape(ctx.saved_tensors[3].shape) if ctx.needs_input_grad[4] else None
    return grad, weight, bias, residual, slope, None, None, None


apply_statistics = register("batch_norm_act_fixed", _apply, _map_like)
_forward_op = register("batch_norm_act", _forward, _forward_outputs, (_save, _differentiate))
_backward_op = register("batch_norm_act_backward", _backward, _backward_outputs)
