"""The memory in which a Plan runs, with its calls bound to it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
from numpy.lib.stride_tricks import as_strided

from fastsod.runtime.bands import Chain, cut, find_chains
from fastsod.runtime.memory import LINE, allocate, place_buffers
from fastsod.runtime.plan import Plan
from fastsod.runtime.step import Address, Call, Floats, Foreign, Map, Ref

Calls = Any  # the extension's list of recorded kernel calls


class Layout:
    """The steps that some outputs need, and where in a workspace each buffer lies."""

    def __init__(self, plan: Plan, outputs: Sequence[str], threads: int) -> None:
        ends = {plan.outputs[name].buffer for name in outputs}
        needed = set(ends)
        for buffer in reversed(plan.calls):
            needed |= plan.reads[buffer] if buffer in needed else set()
        calls = {buffer: own for buffer, own in plan.calls.items() if buffer in needed}
        self.chains = find_chains(calls, plan.reads, ends)
        counts = dict(plan.counts)
        self.band_counts = {}  # the values in one thread's band, of a chain's inner buffers
        for chain in self.chains.values():
            for buffer in chain.buffers[:-1]:
                band = counts[buffer] // chain.size.height * chain.band_rows
                self.band_counts[buffer] = -(-band // LINE) * LINE
                counts[buffer] = self.band_counts[buffer] * len(chain.bands(threads))
        self.order = [buffer for buffer in calls if buffer not in self.band_counts]

        lifetimes = {ref.buffer: (-1, -1) for ref in plan.inputs}
        for place, last in enumerate(self.order):
            for buffer in self.chains[last].buffers if last in self.chains else [last]:
                lifetimes[buffer] = place, place
                for source in plan.reads[buffer] & lifetimes.keys():
                    lifetimes[source] = lifetimes[source][0], place
        lifetimes |= {end: (lifetimes[end][0], len(self.order)) for end in ends & lifetimes.keys()}
        sizes = {buffer: counts[buffer] * plan.value_bytes(buffer) for buffer in lifetimes}
        offsets, self.size = place_buffers(sizes, lifetimes, is_shared=threads > 1)
        self.places = {buffer: slice(at, at + sizes[buffer]) for buffer, at in offsets.items()}


class Workspace:
    """For one call at a time: fill `inputs`, call `run`, and read `outputs`, all (B, H, W, C)."""

    def __init__(self, plan: Plan, outputs: Sequence[str], threads: int) -> None:
        self.plan, self.threads, self._layout = plan, threads, Layout(plan, outputs, threads)
        self.memory = allocate(self._layout.size)
        self._buffers = {buffer: self.memory[at] for buffer, at in self._layout.places.items()}
        self._buffers |= {buffer: item.view(np.uint8) for buffer, item in plan.constants.items()}
        self.inputs = [self._array(ref) for ref in plan.inputs]
        self.outputs = {name: self._array(plan.outputs[name]) for name in outputs}

        # Native stretches, and between each two a call that runs in torch.
        self.stretches: list[Calls] = [plan.extension.Calls()]
        self._between: list[Callable[[], None]] = []
        self.calls: list[Call] = []  # those of the stretches, for a profile
        for buffer in self._layout.order:
            if chain := self._layout.chains.get(buffer):
                self._add_chain(chain)
            elif isinstance(step := plan.calls[buffer][0][0], Foreign):
                out = self._buffers[buffer].view(np.float32)
                self._between.append(partial(step.function, [*map(self._array, step.inputs)], out))
                self.stretches.append(plan.extension.Calls())
            else:
                self.calls += plan.calls[buffer]
                for call in plan.calls[buffer]:
                    self._record(self.stretches[-1], call)

    def _array(self, ref: Ref) -> Floats:
        values = self._buffers[ref.buffer].view(np.float32)[ref.offset : ref.end]
        if isinstance(ref, Map):
            return values.reshape(ref.shape)
        return as_strided(values, ref.shape, [4 * stride for stride in ref.strides])

    def _bound(self, argument: Any) -> object:
        if (kind := type(argument)) is Address:
            start = argument.offset * self.plan.value_bytes(argument.buffer)
            return self._buffers[argument.buffer][start:]
        if kind is list:
            return [self._bound(item) for item in argument]
        if isinstance(argument, tuple) and Address in map(type, argument):
            return kind._make(map(self._bound, argument))
        return argument

    def _record(self, calls: Calls, call: Call) -> None:
        getattr(calls, cast(str, call[0]))(*map(self._bound, call[1:]))

    def _add_chain(self, chain: Chain) -> None:
        def place(lane: int, first_pixel: int, address: Address, channels: int) -> Address:
            if band := self._layout.band_counts.get(address.buffer):
                return Address(address.buffer, lane * band)
            return Address(address.buffer, address.offset + first_pixel * channels)

        lanes, width = [], chain.size.width
        for lane, bands in enumerate(chain.bands(self.threads)):
            lanes.append(calls := self.plan.extension.Calls())
            for rows in bands:
                own = partial(place, lane, rows.start * width)
                for buffer in chain.buffers:
                    self._record(calls, cut(self.plan.calls[buffer][0], rows, width, own))
        self.stretches[-1].side_by_side(lanes)
        self.calls.append(("bands", chain))

    def run(self, before: Sequence[Calls] = (), after: Sequence[Calls] = ()) -> None:
        """If every step has a kernel, this is one native call, with `before` and `after`."""
        run_calls, options = self.plan.extension.run_calls, (bool(self._between), self.threads)
        for stretch, call in zip(self.stretches, self._between, strict=False):
            run_calls([*before, stretch], *options)
            call()
            before = ()
        run_calls([*before, self.stretches[-1], *after], *options)
