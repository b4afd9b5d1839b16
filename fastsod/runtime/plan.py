"""A blueprint compiled for this processor, and the workspaces in which it runs."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
from numpy.lib.stride_tricks import as_strided

from fastsod.native.extensions import cpu_extension
from fastsod.native.structs import ConvSizes
from fastsod.runtime.fusion import fuse_bottlenecks
from fastsod.runtime.layers import Elementwise
from fastsod.runtime.memory import Arena, allocate, place_buffers
from fastsod.runtime.step import (
    Address,
    Blueprint,
    Call,
    Constant,
    Floats,
    Foreign,
    Input,
    Map,
    Ref,
    Step,
    View,
)

Calls = Any  # the extension's list of recorded kernel calls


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

    def layout(self, outputs: Sequence[str]) -> tuple[list[int], int, dict[int, slice]]:
        """The buffers that these outputs need, in order; a workspace's size; and their places."""
        last_reads = {self.outputs[name].buffer: len(self.calls) for name in outputs}
        numbered = list(enumerate(self.calls))
        for place, buffer in reversed(numbered):
            for source in self.reads[buffer] if buffer in last_reads else ():
                last_reads.setdefault(source, place)
        needed = [(place, buffer) for place, buffer in numbered if buffer in last_reads]
        births = [*((-1, ref.buffer) for ref in self.inputs), *needed]
        lifetimes = {buffer: (place, last_reads.get(buffer, place)) for place, buffer in births}
        sizes = {buffer: self.counts[buffer] * self.value_bytes(buffer) for buffer in lifetimes}
        offsets, size = place_buffers(sizes, lifetimes)
        places = {buffer: slice(at, at + sizes[buffer]) for buffer, at in offsets.items()}
        return [buffer for _, buffer in needed], size, places

    def _add(self, buffer: int, step: Step, writes_bfloat: bool) -> None:
        self.are_bfloat[buffer], self.counts[buffer] = writes_bfloat, step.count
        self.reads[buffer] = {ref.buffer for ref in step.refs()}
        if isinstance(step, Constant):
            self.constants[buffer] = step.values.reshape(-1)
        elif not isinstance(step, Input):
            self.calls[buffer] = step.compile(self, Address(buffer, 0), writes_bfloat)

    def _convert_field(self, formats: dict[str, bool], name: str, ref: Ref) -> Ref:
        return self._convert(ref, formats[name]) if name in formats else ref

    def _convert(self, ref: Ref, to_bfloat: bool) -> Ref:
        if self.holds_bfloat(ref) == to_bfloat:
            return ref
        if ref.buffer not in self._copies:
            self._copies[ref.buffer] = copy = self._unused_number + len(self._copies)
            self._add(copy, Elementwise(View.flat(ref.buffer, self.counts[ref.buffer])), to_bfloat)
        return ref._replace(buffer=self._copies[ref.buffer])


class Workspace:
    """The memory for one call at a time, with a Plan's calls bound to it.

    Fill `inputs`, call `run`, and read `outputs`, all (B, H, W, C). Steps that the outputs do not
    need are left out.
    """

    def __init__(self, plan: Plan, outputs: Sequence[str]) -> None:
        self.plan = plan
        order, size, places = plan.layout(outputs)
        self.memory = allocate(size)
        self._buffers = {buffer: self.memory[place] for buffer, place in places.items()}
        self._buffers |= {b: values.view(np.uint8) for b, values in plan.constants.items()}

        self.inputs = [self._array(ref) for ref in plan.inputs]
        self.outputs = {name: self._array(plan.outputs[name]) for name in outputs}
        self.calls = [call for buffer in order for call in plan.calls[buffer]]
        # Native stretches, and between each two a call that runs in torch.
        self.stretches: list[Calls] = [plan.extension.Calls()]
        self._between: list[Callable[[], None]] = []
        for kernel, *arguments in self.calls:
            if isinstance(kernel, Foreign):
                out = self._buffers[cast(Address, arguments[0]).buffer].view(np.float32)
                inputs = [self._array(view) for view in kernel.inputs]
                self._between.append(partial(kernel.function, inputs, out))
                self.stretches.append(plan.extension.Calls())
            else:
                getattr(self.stretches[-1], str(kernel))(*map(self._bound, arguments))

    def _array(self, ref: Ref) -> Floats:
        values = self._buffers[ref.buffer].view(np.float32)[ref.offset : ref.end]
        if isinstance(ref, Map):
            return values.reshape(ref.shape)
        return as_strided(values, ref.shape, [4 * stride for stride in ref.strides])

    def _bound(self, argument: Any) -> object:
        if isinstance(argument, Address):
            return self._buffers[argument.buffer][
                argument.offset * self.plan.value_bytes(argument.buffer) :
            ]
        if isinstance(argument, list):
            return [self._bound(item) for item in argument]
        if hasattr(argument, "_make") and any(isinstance(item, Address) for item in argument):
            return argument._make(map(self._bound, argument))
        return argument

    def run(self, threads: int, before: Sequence[Calls] = (), after: Sequence[Calls] = ()) -> None:
        """If every step has a kernel, this is one native call, with `before` and `after`."""
        run_calls, beside_torch = self.plan.extension.run_calls, bool(self._between)
        for stretch, call in zip(self.stretches, self._between, strict=False):
            run_calls([*before, stretch], beside_torch, threads)
            call()
            before = ()
        run_calls([*before, self.stretches[-1], *after], beside_torch, threads)
