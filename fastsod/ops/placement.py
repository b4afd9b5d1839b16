"""Choosing where, and at what precision, a network runs."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import torch

from fastsod.native.devices import check_precision
from fastsod.support.errors import InputError

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def _parse_device(name: str | torch.device) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError:
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise InputError(f"unknown device {name!r}; choose auto, cpu, cuda or cuda:N")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"there is no device {device}: torch sees {torch.cuda.device_count()} GPUs"
        )
    if device.type == "cuda" and device.index is None:  # Each thread has a current GPU of its own.
        return torch.device("cuda", torch.cuda.current_device())
    return device


def _fastest_precision(device: torch.device) -> str:
    """Where the hardware does not multiply a 16-bit type, it is several times slower than fp32."""
    if device.type == "cpu":
        return "bf16" if torch.cpu.get_capabilities().get("avx512_bf16") else "fp32"
    capability = torch.cuda.get_device_capability(device)
    return "bf16" if capability >= (8, 0) else "fp16" if capability >= (7, 0) else "fp32"


@dataclass(frozen=True)
class Placement:
    device: torch.device
    precision: str

    @classmethod
    def choose(cls, device: str | torch.device = "auto", precision: str = "auto") -> "Placement":
        """Resolve "auto" to a GPU if there is one, and to bf16 where the hardware has it.

        A GPU with tensor cores for fp16 alone, such as a T4, gets fp16.
        """
        check_precision(precision)
        chosen = _parse_device(device)
        if precision == "auto":
            precision = _fastest_precision(chosen)
        return cls(chosen, precision)

    def as_current(self) -> AbstractContextManager[object]:
        """Inside it, this is the GPU that NCCL and a bare "cuda" mean."""
        return torch.cuda.device(self.device) if self.device.type == "cuda" else nullcontext()

    def autocast(self) -> torch.autocast:
        if self.precision == "fp32":
            return torch.autocast(self.device.type, enabled=False)
        return torch.autocast(self.device.type, DTYPES[self.precision])
