"""A blueprint in the making, and the tensors that stand for its buffers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastsod.native.activations import NO_ACTIVATION
from fastsod.native.structs import Activation
from fastsod.runtime.layers import Elementwise
from fastsod.runtime.step import Constant, Floats, Input, Map, Step, View

CHANNELS_LAST = (0, 2, 3, 1)
MOST_AXES = 4  # of the elementwise kernel


class NoKernelError(Exception):
    """This call must run in torch."""


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor that depends on the input. Torch's own views of `layout` say where it lies."""

    buffer: int
    layout: Tensor  # Its values are never written or read.

    @property
    def shape(self) -> torch.Size:
        return self.layout.shape

    def viewed(self, view: Callable[[Tensor], Tensor]) -> "Value":
        return Value(self.buffer, view(self.layout))

    def memory_order(self) -> list[int]:
        """Its axes, slowest first."""
        return sorted(range(self.layout.ndim), key=lambda axis: -self.layout.stride()[axis])

    def as_view(self) -> View:
        layout = self.layout
        return View(self.buffer, int(layout.storage_offset()), tuple(layout.shape), layout.stride())


Operand = Value | Tensor | float


def floats(constant: object) -> Floats:
    """A dense copy of a weight."""
    if not isinstance(constant, Tensor):
        raise NoKernelError  # It depends on the input.
    return np.array(constant.detach().float().numpy(), order="C")


def _merge_axes(views: list[View]) -> list[View]:
    """The same views with four axes: neighbours are one where all the views run on evenly."""
    shape, strides = [1], [[0] for _ in views]
    for axis, length in enumerate(views[0].shape):
        steps = [view.strides[axis] for view in views]
        if length == 1:
            continue
        runs_on = all(own[-1] == step * length for own, step in zip(strides, steps, strict=True))
        if runs_on or shape == [1]:
            length *= shape.pop()
            strides = [own[:-1] for own in strides]
        shape.append(length)
        strides = [[*own, step] for own, step in zip(strides, steps, strict=True)]
    if (spare := MOST_AXES - len(shape)) < 0:
        raise NoKernelError
    return [
        View(view.buffer, view.offset, (*[1] * spare, *shape), (*[0] * spare, *own))
        for view, own in zip(views, strides, strict=True)
    ]


class Builder:
    def __init__(self) -> None:
        self.steps: dict[int, Step] = {}
        self._copies: dict[View, Value] = {}

    def add(self, step: Step, shape: Sequence[int], order: Sequence[int] | None = None) -> Value:
        """Its result, of that shape, whose axes lie in memory in that order."""
        buffer, order = len(self.steps), order or range(len(shape))
        self.steps[buffer] = step
        memory = torch.empty(step.count, dtype=torch.float32, device="cpu")
        dense = memory[: int(np.prod(shape))].view([shape[axis] for axis in order])
        return Value(buffer, dense.permute(np.argsort(order).tolist()))

    def input(self, shape: Sequence[int]) -> Value:
        return self.add(Input(int(np.prod(shape))), shape, CHANNELS_LAST)

    def value_of(self, operand: Any, order: Sequence[int] | None = None) -> Value:
        """A constant gets a buffer too, laid out in `order`."""
        if isinstance(operand, Value):
            return operand
        if not isinstance(operand, Tensor | float | int):
            raise NoKernelError
        constant = torch.as_tensor(operand, device="cpu")
        constant = constant[(None,) * (len(order or ()) - constant.ndim)]
        order = order or range(constant.ndim)
        return self.add(Constant(floats(constant.permute(tuple(order)))), constant.shape, order)

    def elementwise(
        self,
        a: Operand,
        b: Operand | None = None,
        c: Operand | None = None,
        activation: Activation = NO_ACTIVATION,
        order: Sequence[int] | None = None,
    ) -> Value:
        """activation(a * b + c), broadcast, and laid out in `order` or like its largest operand."""
        given = {
            name: item for name, item in zip("abc", (a, b, c), strict=True) if item is not None
        }
        shape = np.broadcast_shapes(*(getattr(item, "shape", ()) for item in given.values()))
        if order is None:
            variables = (item for item in given.values() if isinstance(item, Value))
            largest = max(variables, key=lambda item: item.layout.numel())
            order = largest.viewed(lambda layout: layout.expand(shape)).memory_order()
        views = [
            self.value_of(item, order)
            .viewed(lambda t: t.expand(shape).permute(tuple(order)))
            .as_view()
            for item in given.values()
        ]
        operands = dict(zip(given, _merge_axes(views), strict=True))
        return self.add(Elementwise(**operands, activation=activation), shape, order)

    def dense(self, operand: Operand, order: Sequence[int] | None = None) -> Value:
        """Itself if it is dense with its axes in this order, and else such a copy."""
        value = self.value_of(operand, order)
        order = list(order or range(value.layout.ndim))
        in_order = value.viewed(lambda layout: layout.permute(order))
        if in_order.layout.is_contiguous():
            return value
        if (key := in_order.as_view()) not in self._copies:
            self._copies[key] = self.elementwise(in_order, order=range(len(order)))
        return self._copies[key].viewed(lambda layout: layout.permute(np.argsort(order).tolist()))

    def map_of(self, operand: Value | Tensor) -> Map:
        """Of a (B, C, H, W) tensor."""
        if len(operand.shape) != 4:
            raise NoKernelError
        value, (batch, channels, height, width) = self.dense(operand, CHANNELS_LAST), operand.shape
        return Map(value.buffer, value.as_view().offset, batch, height, width, channels)

    def rows_of(self, operand: Value | Tensor, order: Sequence[int] | None = None) -> Map:
        """As one column of pixels, whose channels are the last axis in `order`."""
        value = self.dense(operand, order)
        channels = value.shape[order[-1] if order else -1]
        rows = value.layout.numel() // channels
        return Map(value.buffer, value.as_view().offset, 1, rows, 1, channels)
