"""What a GPU's graphs get beside the other passes. It is stock PyTorch, so a CPU can check it."""

import copy

import pytest
import torch
from torch.nn import functional as F

import fastsod
from fastsod.graph import passes
from fastsod.graph.nodes import weight_shape
from fastsod.graph.views import freeze
from fastsod.ops.layers.conv import conv2d
from fastsod.ops.layers.resize import resize_by_gathering


@pytest.fixture
def graphs(monkeypatch):
    seen = []

    def as_on_a_gpu(graph, is_frozen, keeps_contiguous, _):
        passes.run_passes(graph, is_frozen, keeps_contiguous, True)
        seen.extend(map(weight_shape, graph.find_nodes(op="call_function", target=conv2d)))

    monkeypatch.setattr("fastsod.graph.program.run_passes", as_on_a_gpu)
    return seen


def test_padded_widths_give_dmsf_nets_own_results_and_gradients(graphs):
    model = fastsod.create_model("dmsf", pretrained_backbone=False).double()
    twin, image = copy.deepcopy(model), torch.rand(2, 3, 32, 32).double()

    def results(network):
        torch.manual_seed(0)
        heads = [head for maps in network(image) for head in maps]
        loss = sum(head.square().mean() for head in heads)
        return [*heads, *torch.autograd.grad(loss, list(network.parameters()))]

    torch.testing.assert_close(results(fastsod.optimize(model)), results(twin))
    with torch.no_grad():
        torch.testing.assert_close(freeze(model.eval())(image), twin.eval()(image))
    widths = {width for shape in graphs for width in shape[:2]}
    assert 176 in widths
    assert {width for width in widths if width % 8} == {1, 3}


@pytest.mark.parametrize("channels", [1, 5])
@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("size", [[14, 23], [3, 4]], ids=str)
def test_the_gathering_resize_has_torchs_values_and_gradient(channels, align_corners, size):
    features = torch.randn(2, channels, 7, 9, dtype=torch.float64, requires_grad=True)
    grad_out = torch.randn(2, channels, *size, dtype=torch.float64)
    compiled = torch.compile(
        resize_by_gathering, fullgraph=True, backend="aot_eager", dynamic=False
    )
    torch.compiler.reset()
    stock = F.interpolate(features, size, None, "bilinear", align_corners)
    expected = (stock, *torch.autograd.grad(stock, features, grad_out))
    for function in (resize_by_gathering, compiled):
        out = function(features, size, align_corners)
        torch.testing.assert_close((out, *torch.autograd.grad(out, features, grad_out)), expected)
