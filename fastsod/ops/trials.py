"""Trying a GPU kernel against its reference, on a small input, before it gets anybody's data.

A kernel may be there and still not work: Triton needs a C compiler, Python's headers and the
driver's library, and a compiler or a card that is newer than fastsod may get it wrong.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import torch
from torch import Tensor

from fastsod.support.errors import first_line

# By precision, as a share of a result's largest value: far above rounding, and far below a fault.
TOLERANCES = {"exact": 1e-9, "fp32": 1e-4, "tf32x3": 1e-3, "tf32": 2e-2, "half": 6e-2}


class Variant(NamedTuple):
    """All that a kernel's compiled code depends on, beside its device and its dtype."""

    precision: str
    widths: tuple[int, ...] = ()
    with_backward: bool = False


class Trial(NamedTuple):
    """Its inputs are on the CPU, and end with the incoming gradient if there is a backward pass."""

    inputs: Sequence[Tensor]
    kernel: Callable[..., Sequence[Tensor]]  # gives the result, then any gradients
    reference: Callable[..., Tensor]
    with_backward: bool = False


MakeTrial = Callable[[Variant, torch.Generator], Trial]
TRIALS: dict[str, MakeTrial] = {}  # by op; each op adds its own


def _expected(trial: Trial, inputs: Sequence[Tensor]) -> list[Tensor]:
    exact = [item.double() if item.is_floating_point() else item for item in inputs]
    if not trial.with_backward:
        return [trial.reference(*exact)]
    leaves = [item.requires_grad_(item.is_floating_point()) for item in exact[:-1]]
    out = trial.reference(*leaves)
    out.backward(exact[-1])  # type: ignore[no-untyped-call]
    return [out.detach(), *(leaf.grad for leaf in leaves if leaf.grad is not None)]


def _run(op: str, variant: Variant, device: torch.device, dtype: torch.dtype) -> str | None:
    with torch.device("cpu"):
        trial = TRIALS[op](variant, torch.Generator().manual_seed(0))
        inputs = [item.to(dtype) if item.is_floating_point() else item for item in trial.inputs]
        results = trial.kernel(*(item.to(device) for item in inputs))
        pairs = zip(results, _expected(trial, inputs), strict=True)
    for index, (actual, expected) in enumerate(pairs):
        scale = float(expected.abs().max()) or 1.0  # A lone gate has no gradient at all.
        error = float((actual.cpu() - expected).abs().max()) / scale
        if not error <= TOLERANCES[variant.precision]:
            return f"result {index} of a trial differs from the reference by {error:.2%}"
    return None


def find_fault(op: str, variant: Variant, device: torch.device, dtype: torch.dtype) -> str | None:
    """What is wrong with that kernel there, if anything is."""
    # A new thread has none of the caller's modes: autocast, inference, a tracer's or a compiler's.
    with ThreadPoolExecutor(1) as thread:
        try:
            return thread.submit(_run, op, variant, device, dtype).result()
        except torch.OutOfMemoryError:
            raise  # That says nothing of the kernel.
        except Exception as error:
            return f"a trial ended in {first_line(error)}"
