"""A blueprint compiled for this processor."""

from collections.abc import Mapping
from functools import partial
from typing import cast

from fastsod.native.extensions import cpu_extension
from fastsod.native.structs import ConvSizes
from fastsod.runtime.fusion import fuse_bottlenecks
from fastsod.runtime.layers import Elementwise
from fastsod.runtime.memory import Arena
from fastsod.runtime.step import (
    Address,
    Blueprint,
    Call,
    Constant,
    Floats,
    Input,
    Map,
    Ref,
    Step,
    View,
)


class Plan:
    """Kernel calls and packed weights. It never changes, so threads can share it.

    Args:
        backend: the build of the kernels, as for `use_backend`.
        in_bfloat: whether to multiply in bf16. A build that cannot keeps to fp32, its faster way.
    """

    def __init__(
        self, blueprint: Blueprint, backend: str, in_bfloat: bool, threads: int = 1
    ) -> None:
        blueprint.check()
        self.extension = cpu_extension(backend)
        self.is_bfloat: bool = in_bfloat and self.extension.MULTIPLIES_BFLOAT
        self._arena, self._threads = Arena(), threads
        # By buffer, in order: the calls that fill it, what they read, its type and its length.
        self.calls: dict[int, list[Call]] = {}
        self.reads: dict[int, set[int]] = {}
        self.are_bfloat: dict[int, bool] = {}
        self.counts: dict[int, int] = {}
        self.constants: dict[int, Floats] = {}
        self._copies: dict[int, int] = {}  # of a buffer, in the other type
        self._unused_number = max(blueprint.steps) + 1

        steps = fuse_bottlenecks(blueprint).steps
        for_floats = [ref for step in steps.values() if step.reads_floats for ref in step.refs()]
        as_floats = {ref.buffer for ref in (*for_floats, *blueprint.outputs.values())}
        for buffer, step in steps.items():
            reads, writes = step.formats(self, buffer in as_floats)
            converted = step.with_refs(partial(self._convert_field, reads))
            self._add(buffer, converted, writes)
        self.inputs = blueprint.inputs
        self.outputs = {
            name: cast(Map, self._convert(ref, False)) for name, ref in blueprint.outputs.items()
        }

    def holds_bfloat(self, ref: Ref) -> bool:
        return self.are_bfloat[ref.buffer]

    def pack(self, weight: Floats, sizes: ConvSizes) -> Floats:
        packed = self._arena.floats(self.extension.packed_filter_words(sizes))
        self.extension.pack_filter_on_team(weight, False, packed, sizes, self._threads)
        return packed

    def value_bytes(self, buffer: int) -> int:
        return 2 if self.are_bfloat[buffer] else 4

    def _add(self, buffer: int, step: Step, writes_bfloat: bool) -> None:
        self.are_bfloat[buffer], self.counts[buffer] = writes_bfloat, step.count
        self.reads[buffer] = {ref.buffer for ref in step.refs()}
        if isinstance(step, Constant):
            self.constants[buffer] = step.values.reshape(-1)
        elif not isinstance(step, Input):
            self.calls[buffer] = step.compile(self, Address(buffer, 0), writes_bfloat)

    def _convert_field(self, formats: Mapping[str, bool], name: str, ref: Ref) -> Ref:
        return self._convert(ref, formats[name]) if name in formats else ref

    def _convert(self, ref: Ref, to_bfloat: bool) -> Ref:
        if self.holds_bfloat(ref) == to_bfloat:
            return ref
        if ref.buffer not in self._copies:
            self._copies[ref.buffer] = copy = self._unused_number + len(self._copies)
            self._add(copy, Elementwise(View.flat(ref.buffer, self.counts[ref.buffer])), to_bfloat)
        return ref._replace(buffer=self._copies[ref.buffer])
