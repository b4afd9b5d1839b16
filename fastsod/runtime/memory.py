"""Where a Plan's weights and buffers lie."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

LINE = 64  # bytes
HUGE_PAGE = 2**21
CACHED_BYTES = 2**22
STRETCH = 16 * HUGE_PAGE


def allocate(size: int) -> NDArray[np.uint8]:
    """Bytes that start on a huge page, which NumPy asks the system for."""
    memory = np.empty(size + 2 * HUGE_PAGE, np.uint8)
    start = -memory.__array_interface__["data"][0] % HUGE_PAGE
    return memory[start : start + size]


class Arena:
    """Arrays end to end, in the order in which a network reads them."""

    def __init__(self) -> None:
        self._free = np.empty(0, np.uint8)

    def floats(self, count: int) -> NDArray[np.float32]:
        if len(self._free) < 4 * count:
            self._free = allocate(max(4 * count, STRETCH))
        taken, self._free = self._free[: 4 * count], self._free[-(-4 * count // LINE) * LINE :]
        return taken.view(np.float32)


def place_buffers(
    sizes: Mapping[int, int], lifetimes: Mapping[int, tuple[int, int]], is_shared: bool
) -> tuple[dict[int, int], int]:
    """Each buffer's offset, and the workspace's size. Those never alive together share memory.

    The largest are placed first, each as low as it fits. Lifetimes are a first and a last step.

    Threads share out each buffer in equal parts. If the workspace `is_shared`, a small buffer only
    takes the place of one of its own size, so that no thread writes lines that another's cache has.
    """
    placed: list[tuple[int, int, int, int]] = []
    offsets = {}
    for buffer in sorted(sizes, key=lambda buffer: -sizes[buffer]):
        (first, last), size, offset = lifetimes[buffer], -(-sizes[buffer] // LINE) * LINE, 0
        for start, end, born, dead in sorted(placed):
            is_unlike = is_shared and size <= CACHED_BYTES and end - start != size
            if (born <= last and first <= dead) or is_unlike:
                if offset + size <= start:
                    break
                offset = max(offset, end)
        placed.append((offset, offset + size, first, last))
        offsets[buffer] = offset
    return offsets, max(end for _, end, _, _ in placed)
