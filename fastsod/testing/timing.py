"""How long a call takes."""

import statistics
import time
from collections.abc import Callable

import torch


def milliseconds(
    work: Callable[[], object], device: torch.device, seconds: float = 0.2, warm_up: int = 1
) -> float:
    """The median of at least three calls, and of as many as fit `seconds`. Each is waited for."""
    times: list[float] = []
    while len(times) < warm_up + 3 or sum(times[warm_up:]) < seconds:
        start = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times[warm_up:])
