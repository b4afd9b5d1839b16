"""A convolutional LSTM cell."""

from torch import Tensor, nn
from torch.nn import functional as F

from fastsod.ops.layers.lstm import LSTMState, lstm_gates_reference


class GateConv(nn.Conv2d):
    """The 5×5 convolution of [input, hidden] that gives the gates, in the order i, f, o, g.

    It is a sum over the two parts, and each call gives one. So an input can be read once for
    several steps, and the zero state needs no multiplying.
    """

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__(inputs + hidden, 4 * hidden, 5, padding=2)
        self.inputs, self.hidden = inputs, hidden

    def forward(
        self, part: Tensor, is_hidden: bool = False, only_output_gate: bool = False
    ) -> Tensor:
        """(B, C, H, W) -> (B, 4·hidden or hidden, H, W). The input's part has the bias."""
        assert self.bias is not None
        rows = slice(2 * self.hidden, 3 * self.hidden) if only_output_gate else slice(None)
        if is_hidden:
            return F.conv2d(part, self.weight[rows, self.inputs :], padding=2)
        return F.conv2d(part, self.weight[rows, : self.inputs], self.bias[rows], padding=2)


class ConvLSTMCell(nn.Module):
    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.conv = GateConv(inputs, hidden)

    def read(self, features: Tensor) -> Tensor:
        """The input's part of the gates."""
        gates: Tensor = self.conv(features)
        return gates

    def forward(self, gates: Tensor, state: LSTMState | None) -> LSTMState:
        """Take one step from what `read` gave. None is the zero state."""
        if state is None:
            hidden, cell, output_gate = lstm_gates_reference(gates, None)
        else:
            gates = gates + self.conv(state.hidden, is_hidden=True)
            hidden, cell, output_gate = lstm_gates_reference(gates, state.cell)
        return LSTMState(hidden, cell, output_gate)

    def output_gate(self, features: Tensor, state: LSTMState) -> Tensor:
        """That gate of the next step, without the other three."""
        of_input: Tensor = self.conv(features, only_output_gate=True)
        of_hidden: Tensor = self.conv(state.hidden, is_hidden=True, only_output_gate=True)
        return (of_input + of_hidden).sigmoid()
