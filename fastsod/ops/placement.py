"""Choosing where, and at what precision, a network runs."""

from dataclasses import dataclass

import torch

from fastsod.native.devices import check_precision
from fastsod.support.errors import InputError

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def _parse_device(name: str | torch.device) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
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
    return device


def _bf16_is_fast(device: torch.device) -> bool:
    """Whether the hardware multiplies bf16. Emulated, it is several times slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


@dataclass(frozen=True)
class Placement:
    device: torch.device
    precision: str

    @classmethod
    def choose(cls, device: str | torch.device = "auto", precision: str = "auto") -> "Placement":
        """Resolve "auto" to a GPU if there is one, and to bf16 where the hardware has it."""
        check_precision(precision)
        chosen = _parse_device(device)
        if precision == "auto":
            precision = "bf16" if _bf16_is_fast(chosen) else "fp32"
        return cls(chosen, precision)

    def autocast(self) -> torch.autocast:
        if self.precision == "fp32":
            return torch.autocast(self.device.type, enabled=False)
        return torch.autocast(self.device.type, DTYPES[self.precision])
