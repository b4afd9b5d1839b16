"""An optimised module against the plain one, with the plain one in float64 as the judge."""

import copy

import torch

import fastsod
from fastsod.testing.agreement import TOLERATED_RATIO
from fastsod.testing.catalogue import CATALOGUE

RATIO = TOLERATED_RATIO * CATALOGUE["conv"].roundings  # the bound that `doctor` holds one to


def flat(tensors):
    return torch.cat([torch.zeros(1), *(item.detach().double().flatten() for item in tensors)])


def results(model, inputs, prepare=lambda model: model, dtype=torch.float32):
    """The outputs, all gradients, and all buffers after two calls of a copy, each as one vector."""
    model = copy.deepcopy(model).to(torch.promote_types(dtype, torch.float32))
    inputs = [item.to(torch.promote_types(dtype, torch.float32), copy=True) for item in inputs]
    leaves = [*(item.requires_grad_() for item in inputs), *model.parameters()]
    torch.manual_seed(1)
    with torch.autocast("cpu", enabled=dtype == torch.bfloat16):
        prepared = prepare(model)
        for _ in range(2):  # The second call takes whatever shortcuts the first has left.
            outputs = prepared(*(item.clone() for item in inputs))
    outputs = [outputs] if torch.is_tensor(outputs) else list(outputs)
    grads = []
    if torch.is_grad_enabled():
        loss = sum((item.double() - 1).square().mean() for item in outputs)
        grads = torch.autograd.grad(loss, leaves, allow_unused=True, materialize_grads=True)
    return flat(outputs), flat(grads), flat(model.buffers())


def assert_same(model, *inputs, prepare=fastsod.optimize, dtype=torch.float32):
    """In float64, which tests the passes alone, to 1e-9. Then with the kernels, to rounding."""
    exact = results(model, inputs, dtype=torch.float64)
    for actual, expected in zip(results(model, inputs, prepare, torch.float64), exact, strict=True):
        assert (actual - expected).norm() <= 1e-9 * expected.norm()
    ours, stock = results(model, inputs, prepare, dtype), results(model, inputs, dtype=dtype)
    for actual, theirs, expected in zip(ours, stock, exact, strict=True):
        stock_error = max((theirs - expected).norm(), torch.finfo(dtype).eps * expected.norm())
        assert (actual - expected).norm() <= RATIO * stock_error
