"""A row of the tables: one piece of work, and the ways of doing it that are timed side by side."""

from collections.abc import Callable
from dataclasses import dataclass, field

import pytest
import torch

import fastsod
from fastsod.native.extensions import instruction_sets
from fastsod.ops.placement import Placement
from fastsod.testing.agreement import as_leaf

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
OURS, REFERENCE = "fastsod", "reference"
FP32, BF16 = torch.float32, torch.bfloat16
# Without hardware for it, stock bf16 is ten times slower than fp32, and only small cases use it.
HAS_FAST_BF16 = Placement.choose(DEVICE).precision == "bf16"
# Where a wider build is the default, the AVX2 one is timed too.
NARROWER = ["avx2"] if DEVICE == "cpu" and "avx2" in instruction_sets()[1:] else []


@dataclass(frozen=True)
class Case:
    """`prepare(way)` returns the work, which returns tensors. Every way must give the same ones."""

    op: str
    name: str
    prepare: Callable[[str], Callable[[], list[torch.Tensor]]]
    tolerance: float  # of a result's difference, relative to its norm
    operations: float  # of the textbook algorithm
    bytes_moved: float  # at the least
    dtype: torch.dtype = FP32
    allows_tf32: bool = False
    # For each group of stock ways, the speed-up wanted over its fastest.
    targets: dict[tuple[str, ...], float] = field(default_factory=dict)
    most_bytes: float | None = None
    compared_results: int | None = None  # how many of them, if not all

    def ways(self) -> list[str]:
        stock = [way for group in self.targets for way in group]
        return list(dict.fromkeys([OURS, *NARROWER, *stock]))


def benchmarked(cases):
    """Parametrise a benchmark by case and way, with a case's ways one after another."""
    runs = [
        pytest.param(case, way, id=f"{case.name}-{way}") for case in cases for way in case.ways()
    ]
    return pytest.mark.parametrize(("case", "way"), runs)


def sample_of(result, count):
    values = result.detach().flatten()
    return values[:: len(values) // count | 1].double().cpu()


def on_backend(way, function):
    """`function`, under the backend that one of our own ways stands for."""

    def call(*arguments, **options):
        with fastsod.use_backend("auto" if way == OURS else way):
            return function(*arguments, **options)

    return call


def describe(dtype, with_backward):
    return (
        f"{'fp32' if dtype == FP32 else 'bf16'}, {'with backward' if with_backward else 'forward'}"
    )


def differentiating(function, inputs, dtype, with_backward):
    """Work that calls `function`, which returns a list, and perhaps takes all its gradients."""
    leaves = [as_leaf(item, DEVICE, dtype).requires_grad_(with_backward) for item in inputs]
    grads_out = []

    def work():
        outs = function(*leaves)
        if not with_backward:
            return outs
        if not grads_out:  # In the layout of the first input, whichever way is being timed.
            layout = torch.channels_last if leaves[0].stride(1) == 1 else torch.contiguous_format
            generator = torch.Generator(DEVICE).manual_seed(0)
            for out in outs:
                grad = torch.randn(out.shape, dtype=dtype, device=DEVICE, generator=generator)
                grads_out.append(grad.contiguous(memory_format=layout) if out.ndim == 4 else grad)
        return [*outs, *torch.autograd.grad(outs, leaves, grads_out)]

    return work
