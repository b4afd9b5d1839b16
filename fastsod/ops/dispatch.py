"""Which implementation a call gets, and how tensors reach the extensions."""

import warnings
from functools import cache
from typing import Any

import torch
from torch import Tensor

from fastsod.backend import current_backend
from fastsod.errors import KernelUnavailableError
from fastsod.extensions import cpu_extension, cuda_extension, triton_kernels
from fastsod.ops.registration import constant_when_compiled, in_forward_mode

OLDEST_GPU = (8, 0)
TRITON_OPS = ("wgi", "attention")
OPS = (*TRITON_OPS, "ranking", "metrics")


@cache
def missing_gpu_kernel(op: str, device: torch.device) -> str | None:
    """Why `op` has no kernel on this GPU, or None if it has one."""
    if torch.version.hip or torch.cuda.get_device_capability(device) < OLDEST_GPU:
        return "its kernel needs an NVIDIA GPU of compute capability 8.0+"
    try:
        triton_kernels(op) if op in TRITON_OPS else cuda_extension()
    except KernelUnavailableError as error:
        return str(error)
    return None


@cache
def _gpu_kernel_runs(op: str, device: torch.device) -> bool:
    if cause := missing_gpu_kernel(op, device):
        warnings.warn(f"the {op} op runs its slower reference on {device}: {cause}", stacklevel=4)
    return cause is None


@constant_when_compiled
def _has_kernel(op: str, device: torch.device) -> bool:
    return device.type == "cpu" or (device.type == "cuda" and _gpu_kernel_runs(op, device))


def choose_backend(op: str, tensor: Tensor) -> str:
    """The backend for a call of `op` on `tensor`.

    Only the reference computes in float64, and has forward-mode derivatives.
    """
    if current_backend() == "reference" or tensor.dtype == torch.float64 or in_forward_mode():
        return "reference"
    return current_backend() if _has_kernel(op, tensor.device) else "reference"


def describe_backend(device: torch.device) -> str:
    """What the ops run on `device`, in words. Raises if the C++ kernels are needed and missing."""
    backend = current_backend()
    if backend == "reference":
        return "the reference ops"
    if device.type == "cpu":
        return f"the C++ kernels ({cpu_extension(backend).__name__.rpartition('_')[2]})"
    missing = [op for op in OPS if missing_gpu_kernel(op, device)]
    return "the GPU kernels" + (f", except for {', '.join(missing)}" if missing else "")


def uses_triton(backend: str, tensor: Tensor) -> bool:
    """Whether an op that has Triton kernels runs them, and not its C++ ones."""
    return tensor.is_cuda or backend == "triton"


def launch(kernel: str, backend: str, device: torch.device, *arguments: Any) -> None:
    """Call an extension's function, with dense tensors as addresses and None as a null pointer.

    The last argument passed is the thread count on the CPU and the current stream on a GPU.
    """
    raw = [
        item.data_ptr() if isinstance(item, Tensor) else 0 if item is None else item
        for item in arguments
    ]
    if device.type == "cpu":
        getattr(cpu_extension(backend), kernel)(*raw, torch.get_num_threads())
        return
    with torch.cuda.device(device):
        getattr(cuda_extension(), kernel)(*raw, torch.cuda.current_stream().cuda_stream)
