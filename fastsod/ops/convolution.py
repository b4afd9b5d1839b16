"""Convolutions that keep a map's size: on the CPU by Winograd's method, where that pays."""

from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fastsod.backend import current_backend
from fastsod.errors import InputError
from fastsod.extensions import cpu_extension
from fastsod.ops.checks import autocast, check_tensor
from fastsod.ops.convolution_schemes import Sizes, plan
from fastsod.ops.dispatch import launch
from fastsod.ops.maps import (
    LINEAR,
    RELU,
    Activation,
    activation_of,
    dense_map,
    needs_grad,
    runs_kernel,
)
from fastsod.ops.normalisation import apply_statistics, origin_of
from fastsod.ops.registration import register
from fastsod.tensors import as_dtype, dense_float, empty_map


def _packed(weight: Tensor, sizes: Sizes, backend: str, is_transposed: bool = False) -> Tensor:
    packed = weight.new_empty(cpu_extension(backend).packed_filter_words(sizes))
    launch("pack_filter", backend, weight.device, dense_map(weight), is_transposed, packed, sizes)
    return packed


def _convolve(
    parts: Sequence[Tensor],
    packed: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    activation: Activation,
    sizes: Sizes,
    backend: str,
) -> Tensor:
    out = empty_map(parts[0], sizes.outputs)
    inputs = [(part.data_ptr(), part.shape[1]) for part in parts]
    arguments = (inputs, packed, bias, residual, activation.address(), out, sizes)
    launch("convolve", backend, out.device, *arguments)
    return out


class Filter:
    """A (C_out, C, k, k) weight and its bias, with k of 1, 3 or 5.

    `is_fixed` promises that they will not change, so that they are packed or cast only once.
    """

    def __init__(
        self, weight: Tensor, bias: Tensor | None = None, dilation: int = 1, is_fixed: bool = False
    ) -> None:
        self.weight, self.bias, self.dilation, self.is_fixed = weight, bias, dilation, is_fixed
        self._forms: dict[Any, Any] = {}

    def __call__(
        self,
        features: Tensor | Sequence[Tensor],
        activation: nn.Module | None = None,
        residual: Tensor | None = None,
    ) -> Tensor:
        """activation(convolution(features) + residual). Several maps count as concatenated."""
        *parts, residual = autocast(
            *([features] if isinstance(features, Tensor) else features), residual
        )
        is_fixed = self.is_fixed and not needs_grad(*parts, residual)
        has_kernel = runs_kernel(parts[0]) and self.weight.is_cpu
        if len(parts) > 1 and not (is_fixed and has_kernel):
            parts = [torch.cat(parts, dim=1)]
        if not has_kernel:
            out = self._reference(parts[0])
            out = out if residual is None else out.add_(residual)
            return out if activation is None else activation(out)

        self._check(parts, residual)
        parts, backend = [dense_map(part) for part in parts], current_backend()
        residual = None if residual is None else dense_map(residual)
        weight = as_dtype(self.weight, torch.float32)
        bias = None if self.bias is None else dense_float(self.bias)
        if is_fixed:
            sizes = plan(parts[0], weight.shape, self.dilation, is_packed=True)
            if (key := (backend, sizes.tile, sizes.is_bfloat)) not in self._forms:
                self._forms[key] = _packed(weight, sizes, backend)
            fused = activation_of(activation)
            return _convolve(parts, self._forms[key], bias, residual, fused, sizes, backend)
        is_relu = isinstance(activation, nn.ReLU)
        out = _forward_op(parts[0], weight, bias, residual, self.dilation, is_relu, backend)
        return cast(Tensor, out if activation is None or is_relu else activation(out))

    def _check(self, parts: Sequence[Tensor], residual: Tensor | None) -> None:
        (batch, _, *size), alike = parts[0].shape, ((parts[0].dtype,), parts[0].device)
        if self.weight.shape[2:] not in ((1, 1), (3, 3), (5, 5)):
            raise InputError(f"a kernel must be 1×1, 3×3 or 5×5, not {self.weight.shape[2:]}")
        for part in parts[1:]:
            check_tensor("features", part, (batch, "C", *size), *alike)
        if residual is not None:
            check_tensor("residual", residual, (batch, len(self.weight), *size), *alike)
        if (channels := sum(part.shape[1] for part in parts)) != self.weight.shape[1]:
            raise InputError(f"features must have {self.weight.shape[1]} channels, not {channels}")

    def _reference(self, features: Tensor) -> Tensor:
        weights = self._forms.get(features.dtype) or autocast(self.weight, self.bias)
        if self.is_fixed:
            self._forms[features.dtype] = weights
        padding = self.dilation * (self.weight.shape[2] // 2)
        return F.conv2d(features, weights[0], weights[1], padding=padding, dilation=self.dilation)


def _forward(
    features: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    dilation: int,
    is_relu: bool,
    backend: str,
) -> Tensor:
    sizes = plan(features, weight.shape, dilation)
    activation = RELU if is_relu else LINEAR
    packed = _packed(weight, sizes, backend)
    return _convolve([features], packed, bias, residual, activation, sizes, backend)


def _forward_outputs(features: Tensor, weight: Tensor, *_: Any) -> Tensor:
    return empty_map(features, weight.shape[0])


def _input_gradient(grad_out: Tensor, weight: Tensor, dilation: int, backend: str) -> Tensor:
    sizes = plan(grad_out, weight.transpose(0, 1).shape, dilation)
    packed = _packed(weight, sizes, backend, is_transposed=True)
    return _convolve([grad_out], packed, None, None, LINEAR, sizes, backend)


def _filter_gradients(
    grad_out: Tensor, weight: Tensor, features: Tensor, dilation: int, backend: str
) -> tuple[Tensor, Tensor]:
    grads = _filter_gradient_outputs(grad_out, weight)
    sizes = plan(features, weight.shape, dilation)
    launch("filter_gradient", backend, weight.device, features, grad_out, *grads, sizes)
    return grads


def _filter_gradient_outputs(_: Tensor, weight: Tensor, *__: Any) -> tuple[Tensor, Tensor]:
    return empty_map(weight, weight.shape[1]), weight.new_empty(weight.shape[0])


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    features, weight, _, _, ctx.dilation, is_relu, ctx.backend = inputs
    kept, ctx.is_hard_swish = origin_of(features) or ((features,), None)
    ctx.save_for_backward(weight, output if is_relu else None, *kept)


def _differentiate(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
    weight, rectified, *kept = ctx.saved_tensors
    if rectified is not None:
        grad_out = torch.ops.aten.threshold_backward(grad_out, rectified, 0)
    grad_out, options = dense_map(grad_out), (ctx.dilation, ctx.backend)
    grads: list[Tensor | None] = [None, None, None, grad_out, None, None, None]
    if any(ctx.needs_input_grad[1:3]):
        if ctx.is_hard_swish is not None:
            kept = [apply_statistics(*kept, ctx.is_hard_swish, ctx.backend)]
        grads[1:3] = _filter_gradients_op(grad_out, weight, kept.pop(), *options)
    if ctx.needs_input_grad[0]:
        grads[0] = _input_gradient_op(grad_out, weight, *options)
    return tuple(
        grad if wanted else None for grad, wanted in zip(grads, ctx.needs_input_grad, strict=False)
    )


_forward_op = register("convolution", _forward, _forward_outputs, (_save, _differentiate))
_input_gradient_op = register(
    "convolution_input_gradient",
    _input_gradient,
    lambda grad, weight, *_: empty_map(grad, weight.shape[1]),
)
_filter_gradients_op = register(
    "convolution_filter_gradients", _filter_gradients, _filter_gradient_outputs
)
