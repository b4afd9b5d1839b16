"""Non-local attention in plain PyTorch."""

import torch
from torch import Tensor


def nonlocal_attention(q: Tensor, k: Tensor, v: Tensor, scale: float | Tensor = 1.0) -> Tensor:
    """softmax(scale · q kᵀ) v, through the full (B, N, M) matrix."""
    # Unscaled logits run into the hundreds, where half precision has no fraction left.
    exact = torch.promote_types(q.dtype, torch.float32)
    with torch.autocast(q.device.type, enabled=False):
        logits = q.to(exact) @ k.to(exact).mT
        if isinstance(scale, Tensor) or scale != 1:
            logits = logits * scale
        return logits.softmax(dim=-1).to(v.dtype) @ v
