import gc
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

from fastsod.graph.cuda_graph import WARM_UP_CALLS, CudaGraph
from fastsod.support.errors import FallbackWarning
from tests.backends import needs_gpu

pytestmark = needs_gpu


def replaying(function, layer, may_record=True):
    graph = CudaGraph(torch.no_grad()(function), layer, torch.device("cuda"), lambda: may_record)
    for _ in range(WARM_UP_CALLS + 1):
        graph(torch.zeros(4, 512, device="cuda"))
    return graph


def test_a_gpu_graph_outlives_the_weights_that_its_caller_frees():
    layer, features = nn.Linear(512, 512).cuda(), torch.randn(4, 512, device="cuda")
    graph, expected = replaying(layer, layer), layer(features).detach()
    layer.cpu()
    gc.collect()
    litter = [torch.full((512, 512), torch.nan, device="cuda") for _ in range(8)]
    torch.testing.assert_close(graph(features), expected)
    assert len(graph.recordings) == 1 < len(litter)


def test_threads_on_their_own_gpu_streams_share_a_graph():
    def slowly(features):
        doubled = 2 * features
        torch.cuda._sleep(2_000_000)
        return doubled + features

    graph = replaying(slowly, nn.Identity())

    def call(value):
        with torch.cuda.stream(torch.cuda.Stream()):
            return graph(torch.full((4, 512), float(value), device="cuda")).unique().tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(call, range(32))) == [[3.0 * value] for value in range(32)]


def test_work_that_a_gpu_cannot_record_runs_as_it_is():
    with pytest.warns(FallbackWarning, match="without a CUDA graph"):
        graph = replaying(lambda features: features + features.max().item(), nn.Identity())
    assert graph(torch.ones(4, 512, device="cuda")).unique().tolist() == [2]
    assert torch.rand(9, device="cuda").std() > 0  # The generator has left the capture too.
    assert replaying(torch.neg, nn.Identity()).recordings


def test_python_with_effects_is_not_recorded_on_a_gpu():
    assert not replaying(torch.neg, nn.Identity(), may_record=False).recordings
