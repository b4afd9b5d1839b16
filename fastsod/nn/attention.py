"""DMSF-Net's non-local block."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fastsod.nn.layers import RELU, Conv, Joined, filter_of
from fastsod.ops import nonlocal_attention
from fastsod.ops.convolution import Filter
from fastsod.ops.fixed import from_weights
from fastsod.ops.normalisation import normalise


class NonLocalBlock(nn.Module):
    """ReLU(BatchNorm(output(softmax(QKᵀ)V))) over all positions: unscaled, no residual."""

    def __init__(self, inputs: int, width: int, outputs: int) -> None:
        super().__init__()
        self.query = Conv(inputs, width)
        self.key = Conv(inputs, width)
        self.value = Conv(inputs, width)
        self.output = Conv(width, outputs)
        self.norm = nn.BatchNorm2d(outputs)
        self.widths = [width, width, outputs]

    @from_weights
    def _projection(self) -> Filter:
        """To queries, keys and values.

        Attention averages its values, so the output projection can come first: the two multiply
        into one, and values are only `outputs` wide.
        """
        (q, q_bias), (k, k_bias), (v, v_bias), (output, output_bias) = (
            layer.parameters() for layer in (self.query, self.key, self.value, self.output)
        )
        value = (output.flatten(1) @ v.flatten(1))[..., None, None]
        bias = F.linear(v_bias, output.flatten(1), output_bias)
        return filter_of(
            torch.cat([q, k, value.to(q.dtype)]), torch.cat([q_bias, k_bias, bias.to(q.dtype)])
        )

    def forward(self, features: Joined) -> Tensor:
        projected = self._projection()(features)
        q, k, v = projected.flatten(2).mT.split_with_sizes(self.widths, dim=2)  # (B, H·W, C)
        attended = nonlocal_attention(q, k, v)
        attended = torch.unflatten(attended, 1, projected.shape[2:])
        return normalise(attended.permute(0, 3, 1, 2), self.norm, RELU)
