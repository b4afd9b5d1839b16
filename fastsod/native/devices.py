"""What can be told of the hardware without importing torch."""

import os
import sys
from pathlib import Path

from fastsod.native.backend import current_backend
from fastsod.native.extensions import instruction_sets
from fastsod.support.errors import InputError

PRECISIONS = ("auto", "fp32", "bf16", "fp16")
GPU_DRIVERS = (
    "/dev/nvidiactl",
    "/dev/nvhost-gpu",
    "/dev/nvgpu",
    "/dev/kfd",
    "/dev/dxg",
)  # dxg is WSL's


def check_precision(precision: str) -> None:
    if precision not in PRECISIONS:
        raise InputError(f"unknown precision {precision!r}; choose from {', '.join(PRECISIONS)}")


def is_surely_cpu(device: object) -> bool:
    """Whether that is what the name means. Where a GPU is possible, torch must be asked."""
    if device != "auto":
        return str(device) == "cpu"
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return "torch" not in sys.modules and (
        is_hidden or not any(Path(p).exists() for p in GPU_DRIVERS)
    )


def cpu_precision(precision: str) -> str:
    """Resolves "auto": to bf16 where the kernels multiply it."""
    if precision != "auto":
        return precision
    has_kernels = current_backend() != "reference"
    return "bf16" if has_kernels and "avx512bf16" in instruction_sets() else "fp32"
