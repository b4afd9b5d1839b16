"""A GPU kernel is tried at its first use, and stock PyTorch takes over if it fails."""

from types import SimpleNamespace

import pytest
import torch

from fastsod.native.extensions import triton_kernels
from fastsod.ops import dispatch, nonlocal_attention, saliency_metrics
from fastsod.ops.attention import reference
from fastsod.ops.samples import attention_arguments, metrics_arguments
from fastsod.ops.trials import Variant, find_fault
from fastsod.support.errors import FallbackWarning
from tests.backends import GPU, HAS_GPU, INTERPRETER, needs_gpu

VARIANTS = {
    "wgi": Variant("tf32x3", (16, 2, 24, 1), with_backward=True),
    "attention": Variant("tf32x3", (24, 10), with_backward=True),
    "ranking": Variant("fp32"),
    "metrics": Variant("exact"),
}
DEVICE = torch.device("cuda" if HAS_GPU else "cpu")


@pytest.fixture(autouse=True)
def untried(monkeypatch):
    monkeypatch.setattr(dispatch, "_faults", {})
    dispatch._warn_once.cache_clear()


def crashing(*_):
    raise RuntimeError("Failed to find C compiler")


@pytest.fixture(params=["crash", "mismatch"])
def cause(request, monkeypatch):
    """Breaks the attention kernel, and gives the words for that."""
    kernels = triton_kernels("attention")
    if request.param == "crash":
        monkeypatch.setattr(kernels, "forward", crashing)
        return "RuntimeError: Failed to find C compiler"
    forward = kernels.forward
    monkeypatch.setattr(kernels, "forward", lambda *given: forward(*given) * 1.01)
    return "result 0 of a trial differs from the reference by 1.00%"


@pytest.mark.parametrize("target", [INTERPRETER, GPU])
@pytest.mark.parametrize("op", VARIANTS)
def test_sound_kernels_pass_whatever_modes_the_caller_is_in(op, target):
    state = torch.get_rng_state()
    with torch.inference_mode(), torch.autocast(target.device):
        assert find_fault(op, VARIANTS[op], DEVICE, torch.float32) is None
    assert torch.equal(state, torch.get_rng_state())


def test_a_fault_is_found_once_and_gets_the_reference(cause, monkeypatch):
    trials = []

    def find_here(op, variant, _, dtype):
        trials.append(variant)
        return find_fault(op, variant, DEVICE, dtype)

    monkeypatch.setattr(dispatch, "find_fault", find_here)
    monkeypatch.setattr(dispatch, "missing_gpu_kernel", lambda *_: None)
    monkeypatch.setattr(dispatch, "_is_capturing", lambda _: False)
    tensor = SimpleNamespace(dtype=torch.float32, device=torch.device("cuda", 7))
    with pytest.warns(FallbackWarning, match=cause) as warned:
        chosen = [
            dispatch.choose_backend("attention", tensor, None, lambda: VARIANTS["attention"])
            for _ in range(3)
        ]
    assert chosen == ["reference"] * 3
    assert len(trials) == [item.category for item in warned].count(FallbackWarning) == 1


@needs_gpu
def test_a_broken_gpu_kernel_still_gives_the_right_result(cause):
    inputs = [item.cuda() for item in attention_arguments(2, 9, 11, 24, 10)]
    with pytest.warns(FallbackWarning, match=cause):
        assert torch.equal(nonlocal_attention(*inputs), reference.nonlocal_attention(*inputs))


@needs_gpu
def test_without_their_cuda_kernel_the_metrics_get_the_cpp_one(monkeypatch):
    monkeypatch.setattr(dispatch, "missing_gpu_kernel", lambda *_: "there was no nvcc")
    monkeypatch.setattr("fastsod.ops.metrics.reference.saliency_metrics", crashing)
    inputs = metrics_arguments(2, 30, 40)
    with pytest.warns(FallbackWarning, match="on the CPU .* there was no nvcc"):
        rows = saliency_metrics(*(item.cuda() for item in inputs))
    assert rows.is_cuda
    assert torch.equal(rows.cpu(), saliency_metrics(*inputs))
