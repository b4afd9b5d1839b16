"""Convolutions that keep a map's size: on the CPU by Winograd's method, where that pays."""

from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fastsod.backend import current_backend
from fastsod.extensions import cpu_extension
from fastsod.ops.checks import autocast, check_tensor
from fastsod.ops.dispatch import launch
from fastsod.ops.maps import (
    LINEAR,
    RELU,
    Activation,
    activation_of,
    dense_map,
    is_bfloat,
    needs_grad,
    runs_kernel,
)
from fastsod.ops.normalisation import apply_statistics, origin_of
from fastsod.ops.registration import register
from fastsod.tensors import as_dtype, dense_float, empty_map

# By kernel side and whether the maps are bf16, in which larger tiles round too much.
TILES = {(3, False): (1, 2, 4), (3, True): (1, 2), (5, False): (1, 2), (5, True): (1,)}
# In units of one multiply-add: transforming a map's value, and reading or also packing a weight's.
MAP_COST, READING_COST, PACKING_COST = 8, 8, 30


class Sizes(NamedTuple):
    """ConvSizes in csrc/cpu/kernels.h."""

    batch: int
    height: int
    width: int
    inputs: int
    outputs: int
    side: int
    dilation: int
    tile: int
    is_bfloat: bool


@cache
def _best_tile(sizes: Sizes, is_packed: bool) -> int:
    def cost(tile: int) -> float:
        tiles = sizes.batch
        for length in (sizes.height, sizes.width):
            tiles *= sum(at // sizes.dilation % tile == 0 for at in range(length))
        weights = sizes.inputs * sizes.outputs
        each_tile = weights + MAP_COST * (sizes.inputs + sizes.outputs * (tile > 1))
        once = weights * (READING_COST if is_packed else PACKING_COST)
        return (tile + sizes.side - 1) ** 2 * (tiles * each_tile + once)

    return min(TILES.get((sizes.side, sizes.is_bfloat), (1,)), key=cost)


def _sizes(
    features: Tensor, outputs: int, side: int, dilation: int, is_packed: bool = False
) -> Sizes:
    batch, inputs, height, width = features.shape
    shape = (height, width, inputs, outputs, side, dilation)
    # A prediction must not depend on how many others share its batch.
    tile = _best_tile(Sizes(1 if is_packed else batch, *shape, 0, is_bfloat(features)), is_packed)
    return Sizes(batch, *shape, tile, is_bfloat(features))


def _packed(weight: Tensor, sizes: Sizes, backend: str, is_transposed: bool = False) -> Tensor:
    packed = weight.new_empty(cpu_extension(backend).packed_filter_words(sizes))
    launch("pack_filter", backend, weight.device, dense_map(weight), is_transposed, packed, sizes)
    return packed


def _convolve(
    features: Tensor,
    packed: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    activation: Activation,
    sizes: Sizes,
    backend: str,
) -> Tensor:
    out = empty_map(features, sizes.outputs)
    arguments = (features, packed, bias, residual, activation.address(), out, sizes)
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
        self, features: Tensor, activation: nn.Module | None = None, residual: Tensor | None = None
    ) -> Tensor:
        """activation(convolution(features) + residual)."""
        features, residual = autocast(features, residual)
        if not (runs_kernel(features) and self.weight.is_cpu):
            out = self._reference(features)
            out = out if residual is None else out.add_(residual)
            return out if activation is None else activation(out)

        outputs, inputs, side, _ = self.weight.shape
        check_tensor("features", features, ("B", inputs, "H", "W"))
        features, backend = dense_map(features), current_backend()
        if residual is not None:
            shape = (len(features), outputs, *features.shape[2:])
            check_tensor("residual", residual, shape, (features.dtype,), features.device)
            residual = dense_map(residual)
        weight = as_dtype(self.weight, torch.float32)
        bias = None if self.bias is None else dense_float(self.bias)
        if self.is_fixed and not needs_grad(features, residual):
            sizes = _sizes(features, outputs, side, self.dilation, is_packed=True)
            if (key := (backend, sizes.tile, sizes.is_bfloat)) not in self._forms:
                self._forms[key] = _packed(weight, sizes, backend)
            fused = activation_of(activation)
            return _convolve(features, self._forms[key], bias, residual, fused, sizes, backend)
        is_relu = isinstance(activation, nn.ReLU)
        out = _forward_op(features, weight, bias, residual, self.dilation, is_relu, backend)
        return out if activation is None or is_relu else activation(out)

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
    sizes, activation = (
        _sizes(features, len(weight), weight.shape[2], dilation),
        RELU if is_relu else LINEAR,
    )
    packed = _packed(weight, sizes, backend)
    return _convolve(features, packed, bias, residual, activation, sizes, backend)


def _forward_outputs(features: Tensor, weight: Tensor, *_: Any) -> Tensor:
    return empty_map(features, weight.shape[0])


def _input_gradient(grad_out: Tensor, weight: Tensor, dilation: int, backend: str) -> Tensor:
    sizes = _sizes(grad_out, weight.shape[1], weight.shape[2], dilation)
    packed = _packed(weight, sizes, backend, is_transposed=True)
    return _convolve(grad_out, packed, None, None, LINEAR, sizes, backend)


def _filter_gradients(
    grad_out: Tensor, weight: Tensor, features: Tensor, dilation: int, backend: str
) -> tuple[Tensor, Tensor]:
    grads = _filter_gradient_outputs(grad_out, weight)
    sizes = _sizes(features, len(weight), weight.shape[2], dilation)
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
