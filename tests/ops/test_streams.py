"""The GPU kernels share torch's device and stream, never wait, and can be captured."""

import subprocess
import sys

import pytest
import torch

from fastsod.ops import depth_ranking_loss
from fastsod.testing.agreement import as_leaf, random_grad_out, value_and_gradients
from tests.backends import Target, assert_matches_reference, needs_gpu
from tests.ops.catalogue import PUBLIC, RANKING, on_kernels

on_gpu = on_kernels(PUBLIC, only=["gpu"])


def prepared(op):
    """A call on fixed GPU tensors, a function that refills them, and the results to expect then."""
    function, inputs = op.function, op.make(*op.ragged)
    *leaves, grad_out = (
        as_leaf(item, "cuda", torch.float32)
        for item in (*inputs, random_grad_out(function, inputs))
    )
    if op is RANKING:
        pairs = torch.randint(op.ragged[1] * op.ragged[2], (op.ragged[0], 99, 2), device="cuda")

        def function(pred, depth):
            return depth_ranking_loss(pred, depth, pairs=pairs)

    others = [as_leaf(item, "cuda", torch.float32) for item in op.make(*op.ragged)]

    @torch.no_grad()
    def refill():
        for leaf, other in zip(leaves, others, strict=True):
            leaf.copy_(other)

    expected = value_and_gradients(function, others, grad_out)
    torch.cuda.synchronize()
    return lambda: value_and_gradients(function, leaves, grad_out), refill, expected


@on_gpu
def test_a_side_stream_is_followed(op, target):
    call, refill, expected = prepared(op)
    with torch.cuda.stream(torch.cuda.Stream()):
        call()  # so that the next call finds its memory cached, and allocating does not wait
        torch.cuda._sleep(200_000_000)  # A kernel on any other stream would read the old inputs.
        refill()
        actual = call()
    torch.cuda.synchronize()
    torch.testing.assert_close(actual, expected)


@on_gpu
def test_a_captured_graph_replays_on_new_inputs(op, target):
    call, refill, expected = prepared(op)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        actual = call()
    refill()
    graph.replay()
    torch.testing.assert_close(actual, expected)


@on_gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="there is no second GPU")
def test_a_device_that_is_not_the_current_one(op, target):
    assert_matches_reference(op.function, op.make(*op.ragged), Target("auto", "cuda:1"))


@needs_gpu
def test_a_captured_gpu_ranking_loss_draws_new_pairs():
    maps = [item.cuda() for item in RANKING.make(2, 40, 40)]
    depth_ranking_loss(*maps)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        loss = depth_ranking_loss(*maps)
    graph.replay()
    first = loss.item()
    graph.replay()
    assert loss.item() != first


@needs_gpu
def test_a_bad_pair_asserts_on_a_gpu():
    """In a process of its own, because the assertion ends the CUDA context."""
    code = (
        "import torch, fastsod; x = torch.rand(1, 1, 4, 4).cuda();"
        "fastsod.ops.depth_ranking_loss(x, x, pairs=torch.tensor([[[0, 16]]]).cuda()).item()"
    )
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=False
    )
    assert result.returncode != 0
    assert "pairs must lie in" in result.stdout + result.stderr
