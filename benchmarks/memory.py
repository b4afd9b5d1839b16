"""How much memory a call takes at its peak, results and the kernels' own scratch included."""

import ctypes
import platform
import re
from pathlib import Path

import torch


def _status_bytes(field: str) -> int:
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def return_freed_memory() -> None:
    """Give each tensor pages of its own, so that resident memory has no holes of the heap's."""
    mmap_threshold = -3  # in glibc's malloc.h
    ctypes.CDLL(None).mallopt(mmap_threshold, 2**16)


def peak_bytes(work, device: str) -> int | None:
    """On a CPU it is resident memory, which only Linux with glibc lets us measure."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return torch.cuda.max_memory_allocated() - before
    if platform.libc_ver()[0] != "glibc":
        return None
    ctypes.CDLL(None).malloc_trim(0)  # or freed pages would be reused unseen
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = _status_bytes("VmRSS")
    work()
    return _status_bytes("VmHWM") - before
