"""Each layer that rearranges the papers' arithmetic against that arithmetic as printed."""

import torch
from torch.nn import functional as F

from fastsod.nn import NonLocalBlock
from fastsod.nn.conv_lstm import ConvLSTMCell, LSTMState
from fastsod.nn.layers import MergeBlock


def test_merging_is_a_convolution_of_the_concatenation():
    block = MergeBlock(3, 5, 4).double()
    fine, coarse = torch.randn(2, 3, 9, 8).double(), torch.randn(2, 5, 4, 3).double()
    upsampled = F.interpolate(coarse, (9, 8), mode="bilinear", align_corners=True)
    expected = block.norm(block.conv(torch.cat([fine, upsampled], dim=1))).relu()
    torch.testing.assert_close(block(fine, coarse), expected)


def test_folding_the_output_projection_into_the_values_changes_nothing():
    block = NonLocalBlock(7, 6, 2).double().eval()
    features = torch.randn(2, 7, 3, 5).double()
    q, k, v = (layer(features).flatten(2) for layer in (block.query, block.key, block.value))
    attended = ((q.mT @ k).softmax(dim=2) @ v.mT).mT.unflatten(2, (3, 5))
    torch.testing.assert_close(block(features), block.norm(block.output(attended)).relu())


def test_lstm_gates_come_in_the_order_i_f_o_g():
    cell = ConvLSTMCell(3, 2)
    features, hidden, memory = torch.randn(1, 3, 6, 6), *torch.randn(2, 1, 2, 6, 6)
    i, f, o, g = cell.conv(torch.cat([features, hidden], dim=1)).split(2, dim=1)
    new_memory = f.sigmoid() * memory + i.sigmoid() * g.tanh()
    expected = LSTMState(o.sigmoid() * new_memory.tanh(), new_memory, o.sigmoid())
    torch.testing.assert_close(
        cell(cell.read(features), LSTMState(hidden, memory, hidden)), expected
    )


def test_no_lstm_state_is_the_zero_state():
    cell, features = ConvLSTMCell(3, 2), torch.randn(1, 3, 6, 6)
    torch.testing.assert_close(
        cell(cell.read(features), None),
        cell(cell.read(features), LSTMState(*torch.zeros(3, 1, 2, 6, 6))),
    )
