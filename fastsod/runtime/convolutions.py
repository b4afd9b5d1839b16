"""The steps that convolve."""

from dataclasses import dataclass

from fastsod.native.activations import NO_ACTIVATION, is_piecewise
from fastsod.native.conv_schemes import DEPTHWISE_SIDES, SIDES, conv_sizes
from fastsod.native.structs import (
    Activation,
    BottleneckSizes,
    ConvSizes,
    Layer,
    Part,
    Size,
    Strided,
    WindowSizes,
)
from fastsod.runtime.step import (
    Address,
    Call,
    Floats,
    Formats,
    Map,
    Step,
    Target,
    at,
    require,
    require_shape,
)

FEWEST_ROUNDED_OUTPUTS = 8  # Narrower results are logits or scores, and cost little as floats.


def _strided(source: Map, stride: int, channels: int) -> tuple[int, int, int, int]:
    return source.batch, -(-source.height // stride), -(-source.width // stride), channels


@dataclass(frozen=True, eq=False)
class Conv(Step):
    """activation(conv(parts, concatenated) + bias + residual), padded by half its reach."""

    parts: tuple[Map, ...]
    weight: Floats  # (outputs, side, side, inputs)
    bias: Floats
    residual: Map | None = None
    activation: Activation = NO_ACTIVATION
    stride: int = 1
    dilation: int = 1

    def result(self, buffer: int) -> Map:
        return Map(buffer, 0, *_strided(self.parts[0], self.stride, len(self.weight)))

    @property
    def count(self) -> int:
        return self.result(0).count

    @property
    def is_pointwise(self) -> bool:
        """Whether the kernel multiplies its maps where they lie, in either precision."""
        are_even = all(part.channels % 2 == 0 for part in self.parts)
        return self.weight.shape[1] == self.stride == 1 and are_even

    def check(self) -> None:
        require(len({part.shape[:3] for part in self.parts}) == 1, "its parts differ in size")
        require(self.weight.ndim == 4 and self.weight.shape[1] in SIDES, "its kernel is unknown")
        require(min(self.stride, self.dilation, len(self.weight)) > 0, "it has a size of zero")
        outputs, side, _, _ = self.weight.shape
        require_shape(self.weight, outputs, side, side, sum(part.channels for part in self.parts))
        require_shape(self.bias, outputs)
        require(not self.residual or self.residual.count == self.count, "its residual is unlike it")

    def formats(self, target: Target, prefers_floats: bool) -> Formats:
        # A transformer's residual stream stays in fp32, as under autocast.
        keeps_floats = self.is_pointwise and (
            not target.holds_bfloat(self.residual)
            if self.residual
            else prefers_floats or len(self.weight) < FEWEST_ROUNDED_OUTPUTS
        )
        writes = target.is_bfloat and not keeps_floats
        return Formats({"parts": target.is_bfloat, "residual": writes}, writes)

    def sizes(self, is_bfloat: bool) -> ConvSizes:
        first, (outputs, side, _, inputs) = self.parts[0], self.weight.shape
        shapes = (first.batch, inputs, *first.size), (outputs, inputs, side, side)
        return conv_sizes(*shapes, self.stride, self.dilation, is_bfloat, is_packed=True)

    def compile(self, target: Target, out: Address, writes_bfloat: bool) -> list[Call]:
        sizes = self.sizes(target.is_bfloat)._replace(writes_floats=not writes_bfloat)
        parts = [Part(at(part), part.channels) for part in self.parts]
        operands = (parts, target.pack(self.weight, sizes), self.bias, at(self.residual))
        if self.is_pointwise or is_piecewise(self.activation):
            return [("convolve", *operands, self.activation, out, sizes)]
        result, absent = Strided(out, writes_bfloat, (0, 0, 0, 1)), Strided(None)
        return [
            ("convolve", *operands, NO_ACTIVATION, out, sizes),
            ("elementwise", result, absent, absent, self.activation, result, (1, 1, 1, self.count)),
        ]


@dataclass(frozen=True, eq=False)
class Depthwise(Step):
    source: Map
    weight: Floats  # (side, side, channels)
    bias: Floats
    activation: Activation = NO_ACTIVATION
    stride: int = 1

    def result(self, buffer: int) -> Map:
        return Map(buffer, 0, *_strided(self.source, self.stride, self.source.channels))

    @property
    def count(self) -> int:
        return self.result(0).count

    def check(self) -> None:
        side = self.weight.shape[0] if self.weight.ndim else 0
        require(side in DEPTHWISE_SIDES and self.stride in (1, 2), "its kernel is unknown")
        require_shape(self.weight, side, side, self.source.channels)
        require_shape(self.bias, self.source.channels)

    def window(self, is_bfloat: bool) -> WindowSizes:
        sizes: tuple[Size, Size] = self.source.size, self.result(0).size
        window = (len(self.weight), self.stride, len(self.weight) // 2)
        return WindowSizes(self.source.batch, self.source.channels, is_bfloat, *sizes, *window)

    def compile(self, target: Target, out: Address, writes_bfloat: bool) -> list[Call]:
        layer = (self.weight, self.bias, self.activation)
        return [("depthwise", at(self.source), *layer, out, self.window(writes_bfloat))]


@dataclass(frozen=True, eq=False)
class Bottleneck(Step):
    """Three checked steps of one image as one, whose wide maps are never written whole."""

    source: Map
    residual: Map | None
    expand: Conv | None
    depthwise: Depthwise
    project: Conv | None

    @property
    def count(self) -> int:
        return (self.project or self.depthwise).count

    def formats(self, target: Target, prefers_floats: bool) -> Formats:
        return Formats(dict.fromkeys(("source", "residual"), target.is_bfloat), target.is_bfloat)

    def compile(self, target: Target, out: Address, writes_bfloat: bool) -> list[Call]:
        def packed(conv: Conv | None) -> Layer:
            if conv is None:
                return Layer(None, None, NO_ACTIVATION)
            weight = target.pack(conv.weight, conv.sizes(writes_bfloat))
            return Layer(weight, conv.bias, conv.activation)

        middle = Layer(self.depthwise.weight, self.depthwise.bias, self.depthwise.activation)
        widths = self.source.channels, len(self.project.weight) if self.project else 0
        sizes = BottleneckSizes(self.depthwise.window(writes_bfloat), *widths)
        layers = (packed(self.expand), middle, packed(self.project))
        return [("bottleneck", at(self.source), *layers, at(self.residual), out, sizes)]
