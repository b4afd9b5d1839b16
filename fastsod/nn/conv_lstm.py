"""A convolutional LSTM cell."""

from torch import Tensor, nn

from fastsod.nn.layers import Conv, filter_of
from fastsod.ops.convolution import Filter
from fastsod.ops.fixed import from_weights
from fastsod.ops.lstm import LSTMState, lstm_gates


class ConvLSTMCell(nn.Module):
    """One 5×5 convolution of [input, hidden] gives the gates, in the order i, f, o, g.

    It is a sum over the two parts, so an input can be read once for several steps, and the zero
    state, given as None, needs no multiplying.
    """

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.widths = [inputs, hidden]
        self.conv = Conv(inputs + hidden, 4 * hidden, 5)

    @from_weights
    def _parts(self, only_output_gate: bool = False) -> tuple[Filter, Filter]:
        hidden = self.widths[1]
        rows = slice(2 * hidden, 3 * hidden) if only_output_gate else slice(None)
        of_input, of_hidden = self.conv.weight[rows].split_with_sizes(self.widths, dim=1)
        assert self.conv.bias is not None
        return filter_of(of_input, self.conv.bias[rows]), filter_of(of_hidden)

    def read(self, features: Tensor) -> Tensor:
        """The input's part of the gates."""
        return self._parts()[0](features)

    def forward(self, gates: Tensor, state: LSTMState | None) -> LSTMState:
        """Take one step from what `read` gave."""
        if state is not None:
            gates = self._parts()[1](state.hidden, residual=gates)
        return lstm_gates(gates, state and state.cell)

    def output_gate(self, features: Tensor, state: LSTMState) -> Tensor:
        """That gate of the next step, without the other three."""
        of_input, of_hidden = self._parts(True)
        return of_hidden(state.hidden, residual=of_input(features)).sigmoid()
