"""Each layer that rearranges the papers' arithmetic against that arithmetic as printed."""

import pytest
import torch
from torch.nn import functional as F

import fastsod
from fastsod.nn import NonLocalBlock
from fastsod.nn.conv_lstm import ConvLSTMCell, LSTMState
from fastsod.nn.layers import UpsampledConv


@pytest.mark.parametrize("align_corners", [False, True])
def test_nine_taps_before_upsampling_are_a_convolution_after_it(align_corners):
    layer, small = UpsampledConv(5, align_corners).double(), torch.randn(2, 5, 4, 3).double()
    large = F.interpolate(small, (9, 8), mode="bilinear", align_corners=align_corners)
    torch.testing.assert_close(layer(small, (9, 8)), F.conv2d(large, *layer.parameters(), 1, 1))


@pytest.mark.parametrize("prepare", [lambda block: block, fastsod.optimize])
def test_the_non_local_block_is_as_printed(prepare):
    block = NonLocalBlock(7, 6, 2).double().eval()
    features = torch.randn(2, 7, 3, 5).double()
    q, k, v = (layer(features).flatten(2) for layer in (block.query, block.key, block.value))
    attended = ((q.mT @ k).softmax(dim=2) @ v.mT).mT.unflatten(2, (3, 5))
    torch.testing.assert_close(prepare(block)(features), block.norm(block.output(attended)).relu())


@pytest.mark.parametrize("prepare", [lambda block: block, fastsod.optimize])
def test_an_exported_block_takes_either_layout(prepare):
    block, features = NonLocalBlock(7, 6, 2).eval(), torch.randn(2, 7, 3, 5)
    example = features.contiguous(memory_format=torch.channels_last)
    exported = torch.export.export(prepare(block), (example,)).module()
    torch.testing.assert_close(exported(features), block(features))


def test_lstm_gates_come_in_the_order_i_f_o_g():
    cell = ConvLSTMCell(3, 2)
    features, hidden, memory = torch.randn(1, 3, 6, 6), *torch.randn(2, 1, 2, 6, 6)
    i, f, o, g = F.conv2d(torch.cat([features, hidden], 1), *cell.parameters(), 1, 2).split(
        2, dim=1
    )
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
