"""DMSF-Net's non-local block."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fastsod.nn.layers import conv
from fastsod.ops import nonlocal_attention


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
        tokens = features.flatten(2).mT  # (B, H·W, C)
        q = F.linear(tokens, self.query.weight.flatten(1), self.query.bias)
        k = F.linear(tokens, self.key.weight.flatten(1), self.key.bias)
        # Attention averages its values, so the output projection can come first: the two
        # projections multiply into one, and values are only `outputs` wide.
        output_weight = self.output.weight.flatten(1)
        assert self.value.bias is not None
        bias = F.linear(self.value.bias, output_weight, self.output.bias)
        v = F.linear(tokens, output_weight @ self.value.weight.flatten(1), bias)
        attended = torch.unflatten(nonlocal_attention(q, k, v), 1, features.shape[2:])
        return F.relu(self.norm(attended.permute(0, 3, 1, 2)), inplace=True)
