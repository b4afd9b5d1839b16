"""What a network is lowered to: steps, each of which fills one buffer from earlier ones.

Steps say what is computed, and nothing of a processor: no packing, tile size, precision or address.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from fastsod.native.structs import ConvSizes, PixelSizes, Size

Floats = NDArray[np.float32]
Call = tuple[object, ...]  # a kernel's name, then its arguments but for the thread count


class Map(NamedTuple):
    """A dense, channels-last stretch of a buffer. Offsets and strides count values."""

    buffer: int
    offset: int
    batch: int
    height: int
    width: int
    channels: int

    @property
    def shape(self) -> tuple[int, ...]:
        return self[2:]

    @property
    def size(self) -> Size:
        return Size(self.height, self.width)

    @property
    def count(self) -> int:  # type: ignore[override]
        return math.prod(self.shape)

    @property
    def end(self) -> int:
        return self.offset + self.count

    def pixels(self, is_bfloat: bool) -> PixelSizes:
        return PixelSizes(self.count // self.channels, self.channels, is_bfloat)


class View(NamedTuple):
    """Any strided part of a buffer."""

    buffer: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def flat(cls, buffer: int, count: int) -> "View":
        return cls(buffer, 0, (1, 1, 1, count), (0, 0, 0, 1))

    @property
    def end(self) -> int:
        reaches = ((n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True))
        return self.offset + sum(reaches) + 1


def dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


Ref = Map | View


class Address(NamedTuple):
    """A place in a buffer, which becomes a pointer once there is a workspace."""

    buffer: int
    offset: int


class Target(Protocol):
    """What a step may ask of the Plan that it is compiled into."""

    is_bfloat: bool  # whether convolutions multiply bf16

    def holds_bfloat(self, ref: Ref) -> bool: ...

    def pack(self, weight: Floats, sizes: ConvSizes) -> Floats: ...


class Formats(NamedTuple):
    """True for bf16, and False for fp32."""

    reads: Mapping[str, bool]  # by field; one that is left out may be either
    writes: bool


def require(holds: object, fault: str) -> None:
    if not holds:
        raise ValueError(fault)


def require_shape(values: NDArray[Any], *shape: int) -> None:
    require(values.shape == shape, f"an array of shape {values.shape} should be {shape}")


def at(ref: Ref | None) -> Address | None:
    return None if ref is None else Address(ref.buffer, ref.offset)


@dataclass(frozen=True, eq=False)
class Step:
    reads_floats: ClassVar[bool] = False  # so that whatever feeds it had best write them

    @property
    def count(self) -> int:
        """Of the values in its buffer."""
        raise NotImplementedError

    def check(self) -> None:
        """Raise ValueError unless its kernel would stay within its arrays."""

    def formats(self, target: Target, prefers_floats: bool) -> Formats:
        """Unless it says otherwise, a step keeps to the type of the first map that it reads."""
        first = next(self.refs(), None)
        is_bfloat = first is not None and not self.reads_floats and target.holds_bfloat(first)
        return Formats(dict.fromkeys(vars(self), is_bfloat), is_bfloat)

    def compile(self, target: Target, out: Address, writes_bfloat: bool) -> list[Call]:
        raise NotImplementedError

    def refs(self) -> Iterator[Ref]:
        for value in vars(self).values():
            items = value if type(value) is tuple else (value,)
            yield from (item for item in items if isinstance(item, Ref))

    def with_refs(self, change: Callable[[str, Ref], Ref]) -> Self:
        """A copy in which each field's maps and views are changed."""

        def changed(name: str, value: object) -> object:
            if type(value) is tuple:
                return tuple(changed(name, item) for item in value)
            return change(name, value) if isinstance(value, Ref) else value

        return replace(self, **{name: changed(name, value) for name, value in vars(self).items()})


@dataclass(frozen=True, eq=False)
class Input(Step):
    """Filled by the caller."""

    length: int

    @property
    def count(self) -> int:
        return self.length


@dataclass(frozen=True, eq=False)
class Constant(Step):
    values: Floats

    @property
    def count(self) -> int:
        return self.values.size


@dataclass(frozen=True, eq=False)
class Foreign(Step):
    """A call that has no kernel, and runs in torch. It gets its inputs and its flat result."""

    reads_floats = True
    inputs: tuple[View, ...]
    function: Callable[[list[Floats], Floats], None]
    length: int

    @property
    def count(self) -> int:
        return self.length

    def compile(self, target: Target, out: Address, writes_bfloat: bool) -> list[Call]:
        return [(self, out)]


class Blueprint(NamedTuple):
    """A whole network, for one input size. Steps are in order, by the number of their buffer."""

    steps: dict[int, Step]
    inputs: tuple[Map, ...]
    outputs: dict[str, Map]

    def pruned(self) -> "Blueprint":
        """Without the steps that no output needs."""
        needed = {ref.buffer for ref in (*self.inputs, *self.outputs.values())}
        for buffer, step in reversed(self.steps.items()):
            if buffer in needed:
                needed.update(ref.buffer for ref in step.refs())
        steps = {buffer: step for buffer, step in self.steps.items() if buffer in needed}
        return self._replace(steps=steps)

    def check(self) -> None:
        """Raise ValueError unless every step reads only what earlier ones have written."""
        counts: dict[int, int] = {}

        def check_ref(ref: Ref) -> None:
            strides = ref.strides if isinstance(ref, View) else ()
            require(min(ref.shape, default=1) > 0, "a map is empty")
            require(min((ref.offset, *strides)) >= 0, "a map runs backwards")
            require(ref.end <= counts.get(ref.buffer, 0), "a map lies outside its buffer")

        for buffer, step in self.steps.items():
            for ref in step.refs():
                check_ref(ref)
            step.check()
            counts[buffer] = step.count
        for ref in (*self.inputs, *self.outputs.values()):
            check_ref(ref)
        filled = {(ref.buffer, ref.count) for ref in self.inputs}
        empty = {(at, step.count) for at, step in self.steps.items() if isinstance(step, Input)}
        require(filled == empty, "its inputs are not the buffers that wait for them")
