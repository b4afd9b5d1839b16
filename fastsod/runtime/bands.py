"""Running a chain of layers a band of rows at a time, so that the maps between them stay in the
cache, and no thread waits for another until the chain's end.

A chain is of calls in which a row of the result needs only the same row of the maps before it: 1×1
convolutions and BatchNorm. It may start with a resizing, which reads its small map whole.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from fastsod.native.structs import Part, Size
from fastsod.runtime.step import Address, Call

BAND_BYTES = 64 * 1024  # of the widest map in a chain
FEWEST_BAND_PIXELS = 96
MOST_WEIGHTS = 32 * 1024  # of a convolution. Each band reads them all.


class Rows(NamedTuple):
    """What a call needs to be cut into bands."""

    size: Size  # of its result, for which a BatchNorm knows only a count: (pixels, 0)
    channels: int
    sources: list[Part]  # read row by row, each at that width


def rows_of(calls: Sequence[Call]) -> Rows | None:
    call: Any = calls[0]
    kernel, sizes = call[0] if len(calls) == 1 else None, call[-1]
    if kernel == "convolve" and (sizes.batch, sizes.side, sizes.stride) == (1, 1, 1):
        sources = call[1] + ([Part(call[4], sizes.outputs)] if call[4] else [])
        is_light = sizes.inputs * sizes.outputs <= MOST_WEIGHTS
        return Rows(Size(sizes.height, sizes.width), sizes.outputs, sources) if is_light else None
    if kernel == "batch_norm_act":
        return Rows(Size(sizes.pixels, 0), sizes.channels, [Part(call[1], sizes.channels)])
    if kernel == "resample" and sizes.batch == 1:
        return Rows(sizes.target, sizes.channels, [])
    return None


def cut(call: Any, rows: range, width: int, place: Callable[[Address, int], Address]) -> Call:
    """The call for these rows. place(address, channels) says where a map's band lies."""
    kernel, *arguments, out, sizes = call
    if kernel == "convolve":
        parts, packed, bias, residual, activation = arguments
        parts = [part._replace(map=place(part.map, part.channels)) for part in parts]
        residual, out = residual and place(residual, sizes.outputs), place(out, sizes.outputs)
        return (
            kernel,
            parts,
            packed,
            bias,
            residual,
            activation,
            out,
            sizes._replace(height=len(rows)),
        )
    out = place(out, sizes.channels)
    if kernel == "batch_norm_act":
        source = place(arguments[0], sizes.channels)
        return kernel, source, *arguments[1:], out, sizes._replace(pixels=len(rows) * width)
    source, down, across = arguments
    down = down._replace(starts=down.starts[rows.start :])
    return kernel, source, down, across, out, sizes._replace(target=Size(len(rows), width))


class Chain(NamedTuple):
    buffers: list[int]  # in order. Only the last is written whole.
    size: Size
    band_rows: int

    def bands(self, lanes: int) -> list[list[range]]:
        """The rows of each band, for each thread."""
        lanes = min(lanes, -(-self.size.height // self.band_rows))
        ends = [self.size.height * lane // lanes for lane in range(lanes + 1)]
        return [
            [
                range(row, min(row + self.band_rows, end))
                for row in range(start, end, self.band_rows)
            ]
            for start, end in pairwise(ends)
        ]


def find_chains(
    calls: Mapping[int, Sequence[Call]], reads: Mapping[int, set[int]], kept: set[int]
) -> dict[int, Chain]:
    """By their last buffers. `calls` are in order, and the `kept` buffers must be written whole."""
    readers = Counter(source for buffer in calls for source in reads[buffer])
    rows = {buffer: found for buffer, own in calls.items() if (found := rows_of(own))}
    chains, inner = {}, set[int]()
    for last in reversed(rows):
        if last in inner or not (size := rows[last].size).width:
            continue
        members, read_in_rows = [last], Counter[int]()
        for member in members:  # which grows
            sources: list[Any] = rows[member].sources
            # Rows line up only if a map is read from its start, and at its own width.
            whole = {
                at.buffer
                for at, channels in sources
                if at.offset or at.buffer not in rows or channels != rows[at.buffer].channels
            }
            for source in {at.buffer for at, _ in sources} - whole:
                read_in_rows[source] += 1
                fits = rows[source].size in (size, (size.height * size.width, 0))
                if fits and source not in kept and read_in_rows[source] == readers[source]:
                    members.append(source)
        widest = max(rows[member].channels for member in members)
        pixels = max(BAND_BYTES // (4 * widest), FEWEST_BAND_PIXELS)
        band_rows = -(-pixels // size.width)
        if len(members) > 1 and 2 * band_rows <= size.height:
            inner.update(members[1:])
            chains[last] = Chain([buffer for buffer in calls if buffer in members], size, band_rows)
    return chains
