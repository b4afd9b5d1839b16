"""The one place that decides which implementation a call gets, and that reaches the extensions."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from fastsod.native.backend import current_backend
from fastsod.native.extensions import cpu_extension, cuda_extension, triton_kernels
from fastsod.ops.registry import constant_when_compiled, in_forward_mode
from fastsod.ops.trials import Variant, find_fault
from fastsod.support.errors import FallbackWarning, KernelUnavailableError

REFERENCE = "reference"
OLDEST_GPUS = {"triton": (8, 0), "cuda": (7, 5)}  # compute capabilities
_FLOATS = (torch.float32, torch.bfloat16, torch.float16)
_MAP_TYPES = (torch.float32, torch.bfloat16)


class Kernels(NamedTuple):
    """What an op has beside its reference. Every op has C++ kernels."""

    dtypes: tuple[torch.dtype, ...]
    gpu: Literal["triton", "cuda"] | None = None


KERNELS = {
    "wgi": Kernels(_FLOATS, "triton"),
    "attention": Kernels(_FLOATS, "triton"),
    "ranking": Kernels(_FLOATS, "cuda"),
    "metrics": Kernels((torch.uint8,), "cuda"),
    **dict.fromkeys(
        ("conv", "depthwise", "batch_norm", "max_pool", "resize", "lstm"), Kernels(_MAP_TYPES)
    ),
}
# Each is told of every call's op, and of why it runs its reference, or None.
observers: list[Callable[[str, str | None], None]] = []
_faults: dict[tuple[str, Variant, torch.device, torch.dtype], str | None] = {}


@contextmanager
def observed_by(observer: Callable[[str, str | None], None]) -> Iterator[None]:
    observers.append(observer)
    try:
        yield
    finally:
        observers.remove(observer)


@cache
def missing_gpu_kernel(op: str, device: torch.device) -> str | None:
    """Why `op` has no kernel on this GPU, or None if it has one."""
    if (kind := KERNELS[op].gpu) is None:
        return "on a GPU, PyTorch's own kernel is used"
    if torch.version.hip or torch.cuda.get_device_capability(device) < OLDEST_GPUS[kind]:
        return "its kernel needs an NVIDIA GPU of compute capability {}.{}+".format(
            *OLDEST_GPUS[kind]
        )
    try:
        triton_kernels(op) if kind == "triton" else cuda_extension()
    except KernelUnavailableError as error:
        return str(error)
    return None


@cache
def _warn_once(op: str, device: torch.device, cause: str) -> None:
    instead = "on the CPU" if op == "metrics" else "stock PyTorch"
    message = f"the {op} op runs {instead} for tensors on {device}, which is slower: {cause}"
    warnings.warn(message, FallbackWarning, stacklevel=2)


def _is_capturing(device: torch.device) -> bool:
    with torch.cuda.device(device):
        return torch.cuda.is_current_stream_capturing()


@constant_when_compiled
def _gpu_refusal(
    op: str, device: torch.device, dtype: torch.dtype, variant: tuple[Any, ...]
) -> str | None:
    """Each variant of a kernel is tried once on each device, at its first use there."""
    cause, key = missing_gpu_kernel(op, device), (op, Variant(*variant), device, dtype)
    if cause is None:
        if key not in _faults:
            if _is_capturing(device):
                return "its first use is inside a CUDA graph's capture, where it cannot be tried"
            _faults[key] = find_fault(*key)
        cause = _faults[key]
    if cause and KERNELS[op].gpu:
        _warn_once(op, device, cause)
    return cause


def is_fault(refusal: str | None) -> bool:
    """Whether a kernel failed its trial, as against being passed over by choice."""
    return refusal is not None and refusal in _faults.values()


def _refusal(op: str, tensor: Tensor) -> str | None:
    if current_backend() == REFERENCE:
        return "the backend is set to reference"
    if tensor.dtype not in KERNELS[op].dtypes:
        return f"its kernels do not take {tensor.dtype}"
    if in_forward_mode():
        return "only the reference has forward-mode derivatives"
    kind = tensor.device.type
    return None if kind in ("cpu", "cuda") else f"it has no kernel for {kind}"


def choose_backend(
    op: str,
    tensor: Tensor,
    unsupported: str | None = None,
    variant: Callable[[], Variant] = lambda: Variant("exact"),
) -> str:
    """The backend for a call of `op` on `tensor`.

    Args:
        unsupported: the op's own reason, if it has one, why its kernels do not take this call.
        variant: gives the GPU kernel that the call would get.
    """
    refusal = _refusal(op, tensor) or unsupported
    if refusal is None and tensor.device.type == "cuda":
        refusal = _gpu_refusal(op, tensor.device, tensor.dtype, tuple(variant()))
    for observer in observers:
        observer(op, refusal)
    return REFERENCE if refusal else current_backend()


def describe_backend(device: torch.device) -> str:
    """What the ops run on `device`, in words. Raises if the C++ kernels are needed and missing."""
    backend = current_backend()
    if backend == REFERENCE:
        return "the reference ops"
    if device.type == "cpu":
        return f"the C++ kernels ({cpu_extension(backend).__name__.rpartition('_')[2]})"
    missing = [op for op, own in KERNELS.items() if own.gpu and missing_gpu_kernel(op, device)]
    return "the GPU kernels" + (f", except for {', '.join(missing)}" if missing else "")


def uses_triton(backend: str, tensor: Tensor) -> bool:
    """Whether an op that has Triton kernels runs them, and not its C++ ones."""
    return tensor.is_cuda or backend == "triton"


def launch(kernel: str, backend: str, device: torch.device, *arguments: object) -> None:
    """Call an extension's function with dense tensors, numbers and `fastsod.native.structs`.

    The last argument passed is the thread count on the CPU and the current stream on a GPU.
    """
    if device.type == "cpu":
        getattr(cpu_extension(backend), kernel)(*arguments, torch.get_num_threads())
        return
    with torch.cuda.device(device):
        getattr(cuda_extension(), kernel)(*arguments, torch.cuda.current_stream().cuda_stream)
