"""The fastest that this machine multiplies and moves memory, measured in the benchmarks' run."""

import time
from functools import cache

import torch

from fastsod.native.extensions import cpu_extension


def finish(device: str) -> None:
    if device == "cuda":
        torch.cuda.synchronize()


def _best_rate(work, device: str) -> float:
    """`work` returns how much it did."""
    rates = []
    for _ in range(6):
        finish(device)
        start = time.perf_counter()
        amount = work()
        finish(device)
        rates.append(amount / (time.perf_counter() - start))
    return max(rates)


@cache
def operations_per_second(device: str, dtype: torch.dtype, allows_tf32: bool) -> float:
    """On a CPU, of multiply-adds in registers; on a GPU, of a large product on tensor cores."""
    if device == "cpu":
        arguments = (10_000_000, dtype == torch.bfloat16, torch.get_num_threads())
        return _best_rate(lambda: cpu_extension().multiply_in_registers(*arguments), device)
    matrix = torch.randn(8192, 8192, device=device, dtype=dtype)
    settings = torch.backends.cuda.matmul
    before, settings.fp32_precision = settings.fp32_precision, "tf32"
    rate = _best_rate(lambda: 2 * 8192 * (matrix @ matrix).numel(), device)
    settings.fp32_precision = before
    # Full precision takes three TF32 products.
    return rate / 3 if dtype == torch.float32 and not allows_tf32 else rate


@cache
def bytes_per_second(device: str) -> float:
    """Of reading or of copying, whichever is faster, far more than any cache holds."""
    source = torch.ones(2**28, device=device)
    target = torch.empty_like(source)
    reading = _best_rate(lambda: source.sum().numel() * source.nbytes, device)
    return max(reading, _best_rate(lambda: 2 * target.copy_(source).nbytes, device))
