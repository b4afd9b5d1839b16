"""How a GPU's tensor cores multiply a call's values: "half", "tf32", or "tf32x3" for full fp32."""

from typing import Any

import torch

from fastsod.ops.registry import constant_when_compiled


def _under(settings: Any, dtype: torch.dtype) -> str:
    if dtype != torch.float32:
        return "half"
    return "tf32" if settings.fp32_precision == "tf32" else "tf32x3"


@constant_when_compiled
def convolution_precision(dtype: torch.dtype) -> str:
    """As torch's own convolutions are set to."""
    return _under(torch.backends.cudnn.conv, dtype)  # type: ignore[attr-defined]


@constant_when_compiled
def product_precision(dtype: torch.dtype) -> str:
    """As torch's own matrix products are set to."""
    return _under(torch.backends.cuda.matmul, dtype)
