"""The ways in which a convolution is handed to cuDNN."""

import pytest
import torch
from torch.nn import functional as F

from fastsod.ops.layers.conv import conv2d
from fastsod.ops.layers.conv_gpu import by_phases


@pytest.mark.parametrize("size", [(28, 28), (5, 31), (24, 12), (1, 1)])
@pytest.mark.parametrize(("side", "dilation"), [(3, 12), (5, 8), (1, 9)])
def test_interleaved_grids_make_a_dilated_convolution(size, side, dilation):
    torch.manual_seed(0)
    shapes = [(2, 3, *size), (4, 3, side, side), (4,)]
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    expected = F.conv2d(*inputs, padding=dilation * (side // 2), dilation=dilation)
    actual, incoming = by_phases(*inputs, dilation), torch.randn_like(expected)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(out, inputs, incoming) for out in (actual, expected))
    )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(("batch", "dilation"), [(1, 1), (3, 2), (1, 12), (3, 12)])
@pytest.mark.parametrize("has_bias", [False, True])
def test_a_frozen_convolution_with_relu_on_a_gpu(batch, dilation, has_bias):
    torch.manual_seed(0)
    shapes = [(batch, 16, 29, 27), (24, 16, 3, 3), (24,)][: 2 + has_bias]
    inputs = [torch.randint(-2, 3, shape).float() for shape in shapes]
    settings = {"padding": dilation, "dilation": dilation}
    on_gpu = [item.to("cuda", torch.float16) for item in inputs]
    actual = conv2d(*on_gpu, **settings, activation="relu", cache={})
    expected = F.conv2d(*inputs, **settings).relu()
    torch.testing.assert_close(actual.cpu().float(), expected, atol=0.1, rtol=0)
