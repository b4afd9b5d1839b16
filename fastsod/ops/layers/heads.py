"""A transformer's attention, each head of which is one call of the non-local kernel."""

import torch
from torch import Tensor
from torch.nn import functional as F

from fastsod.native.backend import current_backend
from fastsod.ops.attention import nonlocal_attention
from fastsod.ops.dispatch import REFERENCE, choose_backend
from fastsod.ops.registry import overridable

FEWEST_TOKENS = 128


@overridable
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
) -> Tensor:
    """As torch's: (..., N, D), (..., M, D), (..., M, D) -> (..., N, D)."""
    unsupported = None
    if attn_mask is not None or dropout_p or is_causal:
        unsupported = "it has a mask or dropout"
    elif not (query.is_cpu and query.ndim > 2 and query.numel()) or query.is_nested:
        unsupported = "PyTorch's own kernel is used for these inputs"
    elif key.shape != value.shape or key.shape[:-2] != query.shape[:-2]:
        unsupported = "its heads are broadcast, or its values have another width"
    elif min(query.shape[-2], key.shape[-2]) < FEWEST_TOKENS:
        unsupported = "PyTorch is as fast for so few tokens"
    if unsupported or current_backend() == REFERENCE:
        choose_backend("attention", query, unsupported)  # which tells `explain` why
        return F.scaled_dot_product_attention(
            query, key, value, attn_mask, dropout_p, is_causal, scale=scale
        )
    q, k, v = (item.flatten(0, -3) for item in (query, key, value))
    out = nonlocal_attention(q, k, v, query.shape[-1] ** -0.5 if scale is None else scale)
    # Torch's result is laid out like the query, and the caller may take a view that relies on it.
    return torch.empty_like(query, dtype=out.dtype).copy_(out.view(query.shape))
