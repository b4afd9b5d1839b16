"""DMSF-Net's non-local block."""

import torch
from torch import Tensor, nn

from fastsod.nn.layers import conv
from fastsod.ops import nonlocal_attention
from fastsod.ops.registry import overridable


@overridable
def attend_over_pixels(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Unscaled attention among the pixels of (B, C, H, W) maps: -> (B, C_value, H, W)."""
    q, k, v = (features.movedim(1, -1).flatten(1, 2) for features in (query, key, value))
    return torch.unflatten(nonlocal_attention(q, k, v), 1, query.shape[2:]).movedim(-1, 1)


class NonLocalBlock(nn.Module):
    """ReLU(BatchNorm(output(softmax(QKᵀ)V))) over all positions: unscaled, no residual."""

    def __init__(self, inputs: int, width: int, outputs: int) -> None:
        super().__init__()
        self.query = conv(inputs, width)
        self.key = conv(inputs, width)
        self.value = conv(inputs, width)
        self.output = conv(width, outputs)
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, features: Tensor) -> Tensor:
        """(B, inputs, H, W) -> (B, outputs, H, W)."""
        attended = attend_over_pixels(
            self.query(features), self.key(features), self.value(features)
        )
        return torch.relu(self.norm(self.output(attended)))
