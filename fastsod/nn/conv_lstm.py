"""A convolutional LSTM cell."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fastsod.nn.layers import conv


class LSTMState(NamedTuple):
    hidden: Tensor
    cell: Tensor
    output_gate: Tensor


class ConvLSTMCell(nn.Module):
    """One 5×5 convolution of [input, hidden] gives the gates, in the order i, f, o, g."""

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.conv = conv(inputs + hidden, 4 * hidden, 5)

    def forward(self, features: Tensor, state: LSTMState | None) -> LSTMState:
        """Take one step. None is the zero state, which needs no multiplying."""
        if state is None:
            weight = self.conv.weight[:, : features.shape[1]]
            gates = F.conv2d(features, weight, self.conv.bias, padding=self.conv.padding)
        else:
            gates = self.conv(torch.cat([features, state.hidden], dim=1))
        write, forget, output, candidate = gates.chunk(4, dim=1)
        cell = write.sigmoid() * candidate.tanh()
        if state is not None:
            cell = torch.addcmul(cell, forget.sigmoid(), state.cell)
        output = output.sigmoid()
        return LSTMState(output * cell.tanh(), cell, output)
