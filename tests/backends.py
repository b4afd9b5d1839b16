"""The kernels that can run on this machine, and their comparison with the float64 reference."""

from importlib.util import find_spec
from typing import NamedTuple

import pytest
import torch

import fastsod
from fastsod.native.backend import INSTRUCTION_SETS
from fastsod.native.extensions import instruction_sets
from fastsod.testing.agreement import (
    as_leaf,
    find_disagreement,
    random_grad_out,
    value_and_gradients,
)


class Target(NamedTuple):
    backend: str
    device: str


def _target(name, backend, device, runs):
    skip = pytest.mark.skipif(not runs, reason=f"{name} cannot run on this machine")
    return pytest.param(Target(backend, device), id=name, marks=skip)


HAS_GPU = torch.cuda.is_available()
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="there is no GPU")
CPP = [_target(name, name, "cpu", name in instruction_sets()) for name in INSTRUCTION_SETS]
GPU = _target("gpu", "auto", "cuda", HAS_GPU)
INTERPRETER = _target("interpreter", "triton", "cpu", find_spec("triton") and not HAS_GPU)
TRITON_TARGETS = [*CPP, INTERPRETER, GPU]
CUDA_TARGETS = [*CPP, GPU]
REFERENCE = Target("reference", "cpu")


def skip_interpreted_bf16(target, dtype):
    if target.backend == "triton" and dtype == torch.bfloat16:
        pytest.skip("Triton's interpreter computes bf16 wrongly")


def run_on(target, op, inputs, grad_out=None, dtype=torch.float32):
    """The op's result, then, given `grad_out`, its gradients, all on the CPU."""
    skip_interpreted_bf16(target, dtype)
    *leaves, grad_out = (as_leaf(item, target.device, dtype) for item in (*inputs, grad_out))
    with fastsod.use_backend(target.backend):
        return [result.cpu() for result in value_and_gradients(op, leaves, grad_out)]


def assert_matches_reference(op, inputs, target, dtype=torch.float32, grad_out=None):
    skip_interpreted_bf16(target, dtype)
    grad_out = random_grad_out(op, inputs) if grad_out is None else grad_out
    disagreement = find_disagreement(op, [(inputs, grad_out)], *target, dtype)
    assert disagreement is None, disagreement


def assert_draws_match_reference(op, draw_inputs, draws, target, dtype=torch.float32):
    """For sizes at which some result is only a few numbers."""
    skip_interpreted_bf16(target, dtype)
    cases = [(inputs := draw_inputs(), random_grad_out(op, inputs)) for _ in range(draws)]
    disagreement = find_disagreement(op, cases, *target, dtype)
    assert disagreement is None, disagreement
