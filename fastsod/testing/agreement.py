"""Whether a kernel is right: it may be four times as far from float64 as PyTorch is."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from fastsod.native.backend import use_backend

Op = Callable[..., Tensor]
Case = tuple[Sequence[Any], Tensor | None]  # inputs, and an incoming gradient
TOLERATED_RATIO = 4
FLOAT64_TOLERANCE = 1e-12  # for the metrics, whose reference is itself the float64 result


@contextmanager
def full_precision() -> Iterator[None]:
    """Without TF32, which a GPU's convolutions default to but do not always use."""
    settings: list[Any] = [torch.backends.cudnn.conv, torch.backends.cuda.matmul]  # type: ignore[attr-defined]
    before = [setting.fp32_precision for setting in settings]
    try:
        for setting in settings:
            setting.fp32_precision = "ieee"
        yield
    finally:
        for setting, precision in zip(settings, before, strict=True):
            setting.fp32_precision = precision


def as_leaf(item: Any, device: str | torch.device, dtype: torch.dtype) -> Any:
    """A tensor's copy with the same strides, in `dtype` and needing a gradient if it is a float."""
    if not isinstance(item, Tensor):
        return item
    is_float = item.is_floating_point()
    reach = sum((length - 1) * step for length, step in zip(item.shape, item.stride(), strict=True))
    memory = item.detach().as_strided((reach + 1 if item.numel() else 0,), (1,))
    memory = memory.to(device, dtype if is_float else item.dtype, copy=True)
    return memory.as_strided(item.shape, item.stride()).requires_grad_(is_float)


def value_and_gradients(op: Op, leaves: Sequence[Any], grad_out: Tensor | None) -> list[Tensor]:
    """The op's result; then, given `grad_out`, its gradient for each input that has one."""
    out = op(*leaves)
    if grad_out is None:
        return [out.detach()]
    wanted = [leaf for leaf in leaves if isinstance(leaf, Tensor) and leaf.requires_grad]
    grads = torch.autograd.grad(out, wanted, grad_out, allow_unused=True)
    return [out.detach(), *(grad.detach() for grad in grads if grad is not None)]


def random_grad_out(op: Op, inputs: Sequence[Any]) -> Tensor | None:
    """An incoming gradient for fp32 inputs, or None for the metrics, which have no gradient."""
    with use_backend("reference"):
        out = op(*inputs)
    return None if out.dtype == torch.float64 else torch.randn_like(out)


def _errors(
    op: Op, case: Case, backend: str, device: str | torch.device, dtype: torch.dtype
) -> Iterator[tuple[float, float]]:
    """For the result and each gradient, the largest error and the largest allowed."""
    rounded = [as_leaf(item, "cpu", dtype) for item in (*case[0], case[1])]

    def compute(backend: str, device: str | torch.device, dtype: torch.dtype) -> list[Tensor]:
        *leaves, grad_out = (as_leaf(item, device, dtype) for item in rounded)
        with use_backend(backend), full_precision():
            return value_and_gradients(op, leaves, grad_out)

    exact = compute("reference", "cpu", torch.float64)
    for expected, stock, actual in zip(
        exact, compute("reference", device, dtype), compute(backend, device, dtype), strict=True
    ):
        if (actual.shape, actual.dtype) != (stock.shape, stock.dtype):
            yield math.inf, 0
        elif actual.dtype == torch.float64:
            yield _largest(actual.cpu() - expected), FLOAT64_TOLERANCE
        else:
            # PyTorch is sometimes exact by luck, so its error counts as at least two roundings.
            floor = 2 * torch.finfo(dtype).eps * _largest(expected)
            stock_error = max(_largest(stock.cpu() - expected), floor)
            yield _largest(actual.cpu() - expected), TOLERATED_RATIO * stock_error


def _largest(values: Tensor) -> float:
    return float(values.abs().nan_to_num(math.inf, math.inf).max()) if values.numel() else 0


def find_disagreement(
    op: Op,
    cases: Sequence[Case],
    backend: str,
    device: str | torch.device,
    dtype: torch.dtype,
    roundings: float = 1,
) -> str | None:
    """Describe the first of the op's result and gradients that is too far off, if any is.

    Errors are pooled over `cases`. A result of a few numbers needs several, or PyTorch's error in
    it is a matter of chance. `roundings` is how many times as much the op's algorithm rounds.
    """
    by_case = (_errors(op, case, backend, device, dtype) for case in cases)
    for index, pairs in enumerate(zip(*by_case, strict=True)):
        error, allowed = map(max, zip(*pairs, strict=True))
        if not error <= (allowed := roundings * allowed) < math.inf:
            return f"result {index} is off by {error:.3g}, where {allowed:.3g} is allowed"
    return None
