"""Loading of the compiled modules. Nothing here imports torch."""

from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType

from fastsod.native.backend import current_backend
from fastsod.native.instruction_sets import INSTRUCTION_SETS
from fastsod.support.errors import KernelUnavailableError


def _load(name: str, kernels: str, cure: str) -> ModuleType:
    try:
        return import_module(f"fastsod.{name}")
    except ImportError as error:
        raise KernelUnavailableError(
            f"the {kernels} kernels did not load ({error}). {cure}"
        ) from error


def _load_cpu(instruction_set: str) -> ModuleType:
    root = Path(__file__).parents[2]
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
    features = set(_load_cpu("portable").processor_features())
    return tuple(name for name, needed in INSTRUCTION_SETS.items() if features.issuperset(needed))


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


@cache
def keep_freed_memory() -> None:
    """Have this process reuse freed tensors' pages. It cannot be undone, so it is for commands."""
    if current_backend() != "reference":
        cpu_extension().keep_freed_memory()
