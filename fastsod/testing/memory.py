"""How much memory a call takes at its peak, results and the kernels' own scratch included."""

import ctypes
import platform
import re
from collections.abc import Callable
from pathlib import Path

import torch


def _status_bytes(field: str) -> int:
    (kilobytes,) = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return 1024 * int(kilobytes)


def peak_bytes(work: Callable[[], object], device: str) -> int | None:
    """On a CPU it is resident memory, which only Linux with glibc lets us measure."""
    if device.startswith("cuda"):
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        work()
        return torch.cuda.max_memory_allocated(device) - before
    if platform.libc_ver()[0] != "glibc":
        return None
    ctypes.CDLL(None).malloc_trim(0)  # or freed pages would be reused unseen
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = _status_bytes("VmRSS")
    work()
    return _status_bytes("VmHWM") - before
