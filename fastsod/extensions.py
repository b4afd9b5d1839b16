"""Loading of the compiled modules. Nothing here imports torch."""

import math
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType

from fastsod.backend import INSTRUCTION_SETS
from fastsod.errors import KernelUnavailableError

_kept_bytes = [0.0]


def _load(name: str, kernels: str, cure: str) -> ModuleType:
    try:
        return import_module(f"fastsod.{name}")
    except ImportError as error:
        raise KernelUnavailableError(
            f"the {kernels} kernels did not load ({error}). {cure}"
        ) from error


def _load_cpu(instruction_set: str) -> ModuleType:
    root = Path(__file__).parents[1]
    cure = "Reinstall fastsod."
    if (root / "csrc").is_dir():
        cure = (
            f"Python imported the unbuilt source folder in {root}: "
            "run `pip install -e .` there, or start Python in another folder."
        )
    return _load(f"_cpu_{instruction_set}", "C++", cure)


@cache
def instruction_sets() -> tuple[str, ...]:
    """The builds of the C++ kernels that this processor can run, fastest first."""
    return tuple(_load_cpu("portable").instruction_sets())


@cache
def cpu_extension(backend: str = "auto") -> ModuleType:
    """The C++ kernels: the build that `backend` names, else the fastest one."""
    available = instruction_sets()
    if backend not in INSTRUCTION_SETS:
        return _load_cpu(available[0])
    if backend not in available:
        raise KernelUnavailableError(
            f"this processor cannot run the {backend} backend; it can run {', '.join(available)}"
        )
    return _load_cpu(backend)


@cache
def cuda_extension() -> ModuleType:
    """The CUDA kernels of the ranking loss and the metrics."""
    module = _load("_cuda", "CUDA", "Put nvcc on the PATH and reinstall fastsod to build them.")
    if problem := module.runtime_problem():
        raise KernelUnavailableError(
            f"the CUDA kernels cannot run ({problem}). "
            "Update the driver, or reinstall fastsod with an nvcc that the driver supports."
        )
    return module


@cache
def triton_kernels(op: str) -> ModuleType:
    """The Triton kernels of one op."""
    return _load(f"kernels.{op}", "Triton", "They need Linux and `pip install triton`.")


def keep_freed_memory(most_bytes: float = math.inf) -> None:
    """Have this process reuse freed tensors' pages. Only commands, which own theirs, keep all."""
    if most_bytes > _kept_bytes[0]:
        _kept_bytes[0] = most_bytes
        cpu_extension().keep_freed_memory(-1 if most_bytes == math.inf else most_bytes)
