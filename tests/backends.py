"""The kernels that can run on this machine, and their comparison with the float64 reference."""

from importlib.util import find_spec
from typing import NamedTuple

import pytest
import torch

import fastsod
from fastsod.backend import INSTRUCTION_SETS
from fastsod.extensions import instruction_sets


class Target(NamedTuple):
    backend: str
    device: str


def _target(name, backend, device, runs):
    skip = pytest.mark.skipif(not runs, reason=f"{name} cannot run on this machine")
    return pytest.param(Target(backend, device), id=name, marks=skip)


HAS_GPU = torch.cuda.is_available()
CPP = [_target(name, name, "cpu", name in instruction_sets()) for name in INSTRUCTION_SETS]
GPU = _target("gpu", "auto", "cuda", HAS_GPU)
INTERPRETER = _target("interpreter", "triton", "cpu", find_spec("triton") and not HAS_GPU)
TRITON_TARGETS = [*CPP, INTERPRETER, GPU]
CUDA_TARGETS = [*CPP, GPU]
REFERENCE = Target("reference", "cpu")


def moved(tensor, device, dtype):
    """A leaf copy with the same strides, in `dtype` if it is a float."""
    if not isinstance(tensor, torch.Tensor):
        return tensor
    is_float = tensor.is_floating_point()
    copy = torch.empty_strided(
        tensor.shape, tensor.stride(), dtype=dtype if is_float else tensor.dtype, device=device
    )
    return copy.copy_(tensor).requires_grad_(is_float)


def value_and_gradients(op, inputs, target, dtype, grad_out):
    """The op's result, then its gradient for each input that has one, as float64 on the CPU."""
    leaves = [moved(item, target.device, dtype) for item in inputs]
    with fastsod.use_backend(target.backend):
        out = op(*leaves)
    out.backward(moved(grad_out, target.device, out.dtype).detach())
    grads = [leaf.grad for leaf in leaves if getattr(leaf, "grad", None) is not None]
    return [tensor.detach().cpu().double() for tensor in (out, *grads)]


def assert_matches_reference(op, inputs, target, grad_out, dtype=torch.float32):
    """The kernel may be four times as far from float64 as PyTorch is in the same dtype.

    PyTorch is sometimes exact by luck, so its error counts as at least two roundings of the
    largest value.
    """
    if target.backend == "triton" and dtype == torch.bfloat16:
        pytest.skip("Triton's interpreter computes bf16 wrongly")
    *inputs, grad_out = (
        item.to(dtype) if isinstance(item, torch.Tensor) and item.is_floating_point() else item
        for item in (*inputs, grad_out)
    )
    exact = value_and_gradients(op, inputs, REFERENCE, torch.float64, grad_out)
    stock = value_and_gradients(op, inputs, Target("reference", target.device), dtype, grad_out)
    ours = value_and_gradients(op, inputs, target, dtype, grad_out)
    for index, (expected, yardstick, actual) in enumerate(zip(exact, stock, ours, strict=True)):
        assert actual.shape == expected.shape
        if expected.numel():
            floor = 2 * torch.finfo(dtype).eps * expected.abs().max()
            allowed = 4 * max((yardstick - expected).abs().max(), floor)
            error = (actual - expected).abs().max()
            assert error <= allowed, f"result {index} is off by {error:.3g}, over {allowed:.3g}"
