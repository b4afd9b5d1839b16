"""What the tests add to the catalogue of ops: each op's kernels, and sizes to draw from."""

import pytest
from hypothesis import strategies

from fastsod.ops.dispatch import KERNELS
from fastsod.testing.catalogue import CATALOGUE
from tests.backends import CPP, CUDA_TARGETS, TRITON_TARGETS


def _between(*bounds):
    return strategies.tuples(*(strategies.integers(*pair) for pair in bounds))


ALL = CATALOGUE
WGI, ATTENTION, RANKING, METRICS = (ALL[op] for op in ("wgi", "attention", "ranking", "metrics"))
DIFFERENTIABLE = {name: entry for name, entry in ALL.items() if entry is not METRICS}
LAYERS = {name: entry for name, entry in ALL.items() if KERNELS[name].gpu is None}
PUBLIC = {name: entry for name, entry in ALL.items() if name not in LAYERS}
TARGETS = {"triton": TRITON_TARGETS, "cuda": CUDA_TARGETS, None: CPP}
SIZES = {  # at which no result is a single number
    **dict.fromkeys(LAYERS.values(), _between((1, 3), (8, 70), (2, 20), (2, 20))),
    ALL["conv"]: _between((1, 3), (2, 40), (4, 70), (2, 9), (2, 20)),
    WGI: _between((1, 2), (2, 21), (2, 4), (4, 70), (1, 9), (2, 40)).map(
        lambda sizes: (sizes[0], sizes[1] * sizes[2], *sizes[2:])
    ),
    ATTENTION: _between((1, 3), (4, 210), (4, 300), (2, 140), (2, 70)),
    RANKING: _between((1, 5), (1, 70), (1, 70)),
    METRICS: _between((1, 3), (1, 70), (2, 70)),
}


def some(*names):
    return {name: ALL[name] for name in names}


def on_kernels(entries, only=None):
    """Parametrise a test by op and by each of its kernels, or those of them that `only` names."""
    cases = [
        pytest.param(entry, *target.values, id=f"{name}-{target.id}", marks=target.marks)
        for name, entry in entries.items()
        for target in TARGETS[KERNELS[name].gpu]
        if only is None or target.id in only
    ]
    return pytest.mark.parametrize(("op", "target"), cases)
