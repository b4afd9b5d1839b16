"""The steps between convolutions."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fastsod.native import structs
from fastsod.native.activations import NO_ACTIVATION, has_gradient
from fastsod.native.structs import Activation, FeatureMap, Size, Strided
from fastsod.runtime.step import (
    Address,
    Call,
    Floats,
    Formats,
    Map,
    Step,
    Target,
    View,
    at,
    dense_strides,
    require,
    require_shape,
)

Indices = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Elementwise(Step):
    """activation(a * b + c), written densely. The views have one shape, of four axes."""

    a: View
    b: View | None = None
    c: View | None = None
    activation: Activation = NO_ACTIVATION

    @property
    def count(self) -> int:
        return math.prod(self.a.shape)

    def check(self) -> None:
        shapes = {view.shape for view in self.refs()}
        require(len(shapes) == 1 and len(self.a.shape) == 4, "its operands differ in shape")

    def formats(self, target: Target, prefers_floats: bool) -> Formats:
        # An operand that is repeated, such as a bias, does not decide.
        whole = [
            view
            for view in (self.a, self.b, self.c)
            if view
            and all(n == 1 or step for n, step in zip(view.shape, view.strides, strict=True))
        ]
        is_bfloat = all(map(target.holds_bfloat, whole or [self.a]))
        return Formats({}, is_bfloat and not prefers_floats)

    def compile(self, target: Target, out: Address, writes_bfloat: bool) -> list[Call]:
        operands = (
            Strided(at(view), target.holds_bfloat(view), view.strides) if view else Strided(None)
            for view in (self.a, self.b, self.c)
        )
        result = Strided(out, writes_bfloat, dense_strides(self.a.shape))
        return [("elementwise", *operands, self.activation, result, self.a.shape)]


@dataclass(frozen=True, eq=False)
class Concatenation(Step):
    """Along the channels."""

    parts: tuple[Map, ...]

    @property
    def count(self) -> int:
        return sum(part.count for part in self.parts)

    def check(self) -> None:
        require(len({part.shape[:3] for part in self.parts}) == 1, "its parts differ in size")

    def formats(self, target: Target, prefers_floats: bool) -> Formats:
        return Formats({}, all(map(target.holds_bfloat, self.parts)) and not prefers_floats)

    def compile(self, target: Target, out: Address, writes_bfloat: bool) -> list[Call]:
        calls: list[Call] = []
        channels, absent = sum(part.channels for part in self.parts), Strided(None)
        for part in self.parts:
            source = Strided(at(part), target.holds_bfloat(part), (0, 0, part.channels, 1))
            result = Strided(out, writes_bfloat, (0, 0, channels, 1))
            shape = (1, 1, part.count // part.channels, part.channels)
            calls.append(("elementwise", source, absent, absent, NO_ACTIVATION, result, shape))
            out = Address(out.buffer, out.offset + part.channels)
        return calls


@dataclass(frozen=True, eq=False)
class _OfOneMap(Step):
    source: Map

    @property
    def count(self) -> int:
        return self.source.count


@dataclass(frozen=True, eq=False)
class BatchNorm(_OfOneMap):
    statistics: Floats  # (3, channels): mean, scale and bias
    activation: Activation = NO_ACTIVATION

    def check(self) -> None:
        require_shape(self.statistics, 3, self.source.channels)
        require(has_gradient(self.activation), "its activation is unknown")

    def compile(self, target: Target, out: Address, writes_bfloat: bool) -> list[Call]:
        operands = (at(self.source), self.statistics, None, self.activation)
        return [("batch_norm_act", *operands, out, self.source.pixels(writes_bfloat))]


@dataclass(frozen=True, eq=False)
class LayerNorm(_OfOneMap):
    weight: Floats
    bias: Floats
    epsilon: float

    def check(self) -> None:
        require_shape(self.weight, self.source.channels)
        require_shape(self.bias, self.source.channels)

    def formats(self, target: Target, prefers_floats: bool) -> Formats:
        return Formats({}, target.is_bfloat and not prefers_floats)

    def compile(self, target: Target, out: Address, writes_bfloat: bool) -> list[Call]:
        operands = (at(self.source), self.weight, self.bias, self.epsilon)
        sizes = self.source.pixels(target.holds_bfloat(self.source))
        return [("layer_norm", *operands, FeatureMap(out, writes_bfloat), sizes)]


@dataclass(frozen=True, eq=False)
class Softmax(_OfOneMap):
    """Over the channels."""

    def formats(self, target: Target, prefers_floats: bool) -> Formats:
        return Formats({}, False)

    def compile(self, target: Target, out: Address, writes_bfloat: bool) -> list[Call]:
        sizes = self.source.pixels(target.holds_bfloat(self.source))
        return [("softmax", at(self.source), FeatureMap(out), sizes)]


@dataclass(frozen=True, eq=False)
class Mean(_OfOneMap):
    """Over each image's pixels."""

    @property
    def count(self) -> int:
        return self.source.batch * self.source.channels

    def compile(self, target: Target, out: Address, writes_bfloat: bool) -> list[Call]:
        image = self.source._replace(batch=1)
        return [
            (
                "mean_over_pixels",
                Address(image.buffer, image.offset + index * image.count),
                Address(out.buffer, index * image.channels),
                image.pixels(writes_bfloat),
            )
            for index in range(self.source.batch)
        ]


@dataclass(frozen=True, eq=False)
class _Resizing(_OfOneMap):
    size: Size

    @property
    def count(self) -> int:
        return self.source.batch * self.size.height * self.size.width * self.source.channels


@dataclass(frozen=True, eq=False)
class MaxPool(_Resizing):
    side: int
    stride: int
    padding: int

    def check(self) -> None:
        is_known = min(self.side, self.stride, *self.size) > 0 and 0 <= self.padding < self.side
        require(is_known, "its window is unknown")

    def compile(self, target: Target, out: Address, writes_bfloat: bool) -> list[Call]:
        source, window = self.source, (self.side, self.stride, self.padding)
        sizes = structs.WindowSizes(
            source.batch, source.channels, writes_bfloat, source.size, self.size, *window
        )
        return [("max_pool", at(source), out, None, sizes)]


@dataclass(frozen=True, eq=False)
class Resample(_Resizing):
    """A sparse matrix down the map and another across it, each in compressed rows."""

    down: tuple[Indices, Indices, Floats]
    across: tuple[Indices, Indices, Floats]

    def check(self) -> None:
        axes = zip((self.down, self.across), self.source.size, self.size, strict=True)
        for (starts, sources, weights), count, length in axes:
            require(length > 0, "it has a size of zero")
            require_shape(starts, length + 1)
            require_shape(sources, int(starts[-1]))
            require_shape(weights, len(sources))
            require(starts[0] == 0 and (np.diff(starts) >= 0).all(), "its taps are out of order")
            require(((sources >= 0) & (sources < count)).all(), "its taps lie outside its map")

    def compile(self, target: Target, out: Address, writes_bfloat: bool) -> list[Call]:
        source, taps = self.source, (structs.Taps(*self.down), structs.Taps(*self.across))
        sizes = structs.ResampleSizes(
            source.batch, source.channels, writes_bfloat, source.size, self.size
        )
        return [("resample", at(source), *taps, out, sizes)]


@dataclass(frozen=True, eq=False)
class LstmGates(Step):
    """Its buffer holds the hidden state, the cell and the output gate in turn."""

    gates: Map
    cell: Map | None

    @property
    def count(self) -> int:
        return 3 * self.gates.count // 4

    def check(self) -> None:
        require(self.gates.channels % 4 == 0, "it does not have four gates")
        require(not self.cell or 4 * self.cell.count == self.gates.count, "its cell is unlike it")

    def compile(self, target: Target, out: Address, writes_bfloat: bool) -> list[Call]:
        state = self.gates._replace(channels=self.gates.channels // 4)
        parts = structs.LstmState(*(Address(out.buffer, n * state.count) for n in range(3)))
        return [("lstm_gates", at(self.gates), at(self.cell), parts, state.pixels(writes_bfloat))]


@dataclass(frozen=True, eq=False)
class Attention(Step):
    """From (batch, heads, tokens, width) views to a dense (batch, tokens, heads, width)."""

    reads_floats = True
    q: View
    k: View
    v: View
    scale: float

    @property
    def count(self) -> int:
        return math.prod(self.q.shape[:3]) * self.v.shape[3]

    def check(self) -> None:
        q, k, v = (view.shape for view in self.refs())
        fits = len(q) == len(k) == len(v) == 4 and (*q[:2], q[3]) == (*k[:2], k[3])
        require(fits and k[:3] == v[:3], "its operands differ in shape")
        are_rows = all(view.strides[3] == 1 <= view.strides[2] for view in (self.q, self.k, self.v))
        require(are_rows, "its tokens are not dense")

    def compile(self, target: Target, out: Address, writes_bfloat: bool) -> list[Call]:
        (batch, heads, queries, key_width), (_, _, keys, width) = self.q.shape, self.v.shape
        sizes = structs.AttentionSizes(heads, queries, keys, key_width, width, 0, target.is_bfloat)
        result = View(out.buffer, 0, (), (self.count // batch, width, heads * width))

        def tokens(view: View, image: int) -> structs.Tokens:
            start = Address(view.buffer, view.offset + image * view.strides[0])
            return structs.Tokens(start, *view.strides[1:3])

        views = (self.q, self.k, self.v, result)
        return [
            ("attend_strided", *(tokens(view, image) for view in views), sizes, self.scale)
            for image in range(batch)
        ]


@dataclass(frozen=True, eq=False)
class WgiFusion(Step):
    rgb: Map
    depth: Map
    residual: Map | None
    weights: tuple[Floats, Floats, Floats, Floats, Floats, Floats]  # as `wgi_fusion` takes them

    @property
    def _result(self) -> Map:
        return self.rgb._replace(channels=len(self.weights[-1]))

    @property
    def _means_offset(self) -> int:
        """The convolution's means follow the result, as floats whatever its type."""
        return self._result.count + self._result.count % 2

    @property
    def count(self) -> int:
        return self._means_offset + 2 * self.rgb.batch * self.rgb.channels

    def check(self) -> None:
        require(self.weights[0].ndim == 4 and self.weights[-1].ndim == 1, "its weights are unknown")
        channels, group, outputs = (
            self.rgb.channels,
            self.weights[0].shape[1],
            len(self.weights[-1]),
        )
        require(group and outputs and channels % group == 0, "its groups are uneven")
        shapes = [(channels, group, 3, 3), (channels, group, 1, 1), (outputs, 2 * channels, 1, 1)]
        for weight, bias, shape in zip(self.weights[::2], self.weights[1::2], shapes, strict=True):
            require_shape(weight, *shape)
            require_shape(bias, shape[0])
        require(self.depth.shape == self.rgb.shape, "its maps differ in shape")
        fits = not self.residual or self.residual.count == self._result.count
        require(fits, "its residual is unlike it")

    def compile(self, target: Target, out: Address, writes_bfloat: bool) -> list[Call]:
        maps = (FeatureMap(at(ref), writes_bfloat) for ref in (self.rgb, self.depth, self.residual))
        widths = self.weights[0].shape[1], len(self.weights[-1])
        results = FeatureMap(out, writes_bfloat), Address(out.buffer, self._means_offset)
        sizes = structs.WgiSizes(self.rgb.batch, *self.rgb.size, self.rgb.channels, *widths)
        return [("wgi_forward", *maps, structs.WgiWeights(*self.weights), *results, sizes)]
