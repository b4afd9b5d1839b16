"""Steps for the calls between layers. Each function takes the arguments of the one it is for."""

import math
from collections.abc import Sequence
from functools import partial

from torch import Tensor

from fastsod.graph.lowering.builder import (
    CHANNELS_LAST,
    Builder,
    NoKernelError,
    Operand,
    Value,
)
from fastsod.graph.nodes import Function
from fastsod.native.activations import KERNEL_ACTIVATIONS
from fastsod.native.structs import Activation
from fastsod.ops.layers.activation import Slope, has_one_slope
from fastsod.runtime.layers import Concatenation, Mean, Softmax


def activation_of(name: str, slope: Slope | Value = None) -> Activation:
    if isinstance(slope, Value) or not has_one_slope(slope):
        raise NoKernelError
    activation = KERNEL_ACTIVATIONS[name]
    return activation if slope is None else activation._replace(slope=float(slope))


def activate(builder: Builder, features: Value, name: str, slope: Slope | Value = None) -> Value:
    if isinstance(slope, Tensor) and not has_one_slope(slope):
        # With a slope for each channel: slope · x + (1 − slope) · ReLU(x).
        slope = slope.reshape(-1, *[1] * (len(features.shape) - 2))
        above = builder.elementwise(activate(builder, features, "relu"), 1 - slope)
        return builder.elementwise(features, slope, above)
    return builder.elementwise(features, activation=activation_of(name, slope))


def _plain(name: str, builder: Builder, features: Value, inplace: bool = False) -> Value:
    return activate(builder, features, name)


def _leaky_relu(
    builder: Builder, features: Value, negative_slope: float = 0.01, inplace: bool = False
) -> Value:
    return activate(builder, features, "leaky_relu", negative_slope)


def _hardtanh(
    builder: Builder, features: Value, min_val: float, max_val: float, inplace: bool = False
) -> Value:
    if (min_val, max_val) != (0, 6):
        raise NoKernelError
    return activate(builder, features, "relu6")


def _gelu(builder: Builder, features: Value, approximate: str = "none") -> Value:
    if approximate != "none":
        raise NoKernelError
    return activate(builder, features, "gelu")


def _subtract(builder: Builder, a: Operand, b: Operand) -> Value:
    return builder.elementwise(b, -1, a) if isinstance(b, Value) else builder.elementwise(a, c=-b)


def _multiply(builder: Builder, a: Operand, b: Operand) -> Value:
    return builder.elementwise(a, b) if isinstance(a, Value) else builder.elementwise(b, a)


def _divide(builder: Builder, a: Operand, b: Operand) -> Value:
    is_constant = isinstance(b, Tensor | float | int)
    if not is_constant or (not isinstance(b, Tensor) and b == 0):
        raise NoKernelError
    return builder.elementwise(a, 1 / b)  # type: ignore[operator]


def _concatenate(builder: Builder, tensors: Sequence[Value | Tensor], dim: int = 0) -> Value:
    first = next(item for item in tensors if isinstance(item, Value))
    rank = len(first.shape)
    if any(len(item.shape) != rank or 0 in item.shape for item in tensors):
        raise NoKernelError
    order = list(CHANNELS_LAST if rank == 4 else range(rank))
    rows = math.prod(first.shape[axis] for axis in order[: order.index(dim % rank)])
    parts = (builder.rows_of(item, order) for item in tensors)
    step = Concatenation(tuple(p._replace(height=rows, channels=p.count // rows) for p in parts))
    shape = list(first.shape)
    shape[dim] = sum(item.shape[dim] for item in tensors)
    return builder.add(step, shape, order)


def _softmax(
    builder: Builder, features: Value, dim: int | None, _stacklevel: int = 0, dtype: None = None
) -> Value:
    if dim is None or not features.shape:
        raise NoKernelError
    last = dim % len(features.shape)
    order = [*(axis for axis in features.memory_order() if axis != last), last]
    return builder.add(Softmax(builder.rows_of(features, order)), features.shape, order)


def _global_mean(builder: Builder, features: Value, keepdim: bool) -> Value:
    shape = (*features.shape[:2], *[1, 1] * keepdim)
    return builder.add(Mean(builder.map_of(features)), shape)


def _mean(builder: Builder, features: Value, dim: object, keepdim: bool = False) -> Value:
    if not (isinstance(dim, Sequence) and sorted(axis % 4 for axis in dim) == [2, 3]):
        raise NoKernelError
    return _global_mean(builder, features, keepdim)


ARITHMETIC: dict[str, Function] = {
    **{
        name: partial(_plain, name)
        for name in ("relu", "relu6", "hardswish", "silu", "sigmoid", "hardsigmoid", "tanh")
    },
    "leaky_relu": _leaky_relu,
    "prelu": lambda builder, features, weight: activate(builder, features, "prelu", weight),
    "hardtanh": _hardtanh,
    "gelu": _gelu,
    "add": lambda builder, a, b: builder.elementwise(a, c=b),
    "sub": _subtract,
    "__rsub_": lambda builder, a, b: _subtract(builder, b, a),
    "neg": lambda builder, a: builder.elementwise(a, -1),
    "mul": _multiply,
    "div": _divide,
    "addcmul": lambda builder, c, a, b: builder.elementwise(a, b, c),
    "cat": _concatenate,
    "concat": _concatenate,
    "softmax": _softmax,
    "global_mean": _global_mean,
    "mean": _mean,
}
