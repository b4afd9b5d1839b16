"""The process that fastsod runs in: the cores and memory that it may use, and its forks."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

CGROUP_ROOT = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")
OMP_PAUSE_SOFT = 1

is_command = False  # whether this process is fastsod's own, and not a program that imports it


def _cgroup_folders(controller: str) -> Iterator[Path]:
    """This process's control group and those above it, any of which may set a quota."""
    with suppress(OSError):  # There are none outside Linux.
        for line in OWN_CGROUPS.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            # Version 1 has a tree for each controller, and version 2 one without a name.
            if not controllers or controller in controllers.split(","):
                own = Path(group.lstrip("/"))
                tree = CGROUP_ROOT / (controller if controllers else "")
                yield from (tree / folder for folder in (own, *own.parents))


def _quota(folder: Path, *names: str) -> float:
    """The number in these files, over a second one if there is a period; infinite if unlimited."""
    try:
        amount, *period = (
            int(word) for name in names for word in (folder / name).read_text().split()
        )
    except (OSError, ValueError):
        return math.inf
    return amount / math.prod(period) if amount > 0 else math.inf


@cache
def _core_quota() -> float:
    versions = (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"])
    quotas = (_quota(folder, *names) for folder in _cgroup_folders("cpu") for names in versions)
    return min(quotas, default=math.inf)


def usable_cores() -> int:
    """Under the affinity mask, and a container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(cores or 1, _core_quota()))


def default_threads() -> int:
    """This process's share of the cores, or fewer if OMP_NUM_THREADS says so."""
    share = max(1, usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", "1")))
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return min(share, int(asked) or share) if asked.isdecimal() else share


def usable_memory() -> float:
    """In bytes: the machine's, or a container's quota."""
    names = ("memory.max", "memory.high", "memory.limit_in_bytes")
    quotas = [_quota(folder, name) for folder in _cgroup_folders("memory") for name in names]
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *quotas])


def fit_torch_to_quota() -> None:
    """For commands, which own their process. Torch ignores a container's quota."""
    import torch

    if "OMP_NUM_THREADS" not in os.environ and torch.get_num_threads() > default_threads():
        torch.set_num_threads(default_threads())


def _release_openmp_threads() -> None:
    """A forked child would wait for ever for its parent's OpenMP threads, which it does not have.

    Released, they start again when next needed, in both processes, and no setting changes.
    """
    if "torch" not in sys.modules:
        return
    import ctypes

    with suppress(OSError, AttributeError):  # Only GNU's runtime hangs, and it may not be loaded.
        ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD).omp_pause_resource_all(OMP_PAUSE_SOFT)


def make_forks_safe() -> None:
    os.register_at_fork(before=_release_openmp_threads)
