"""The four ops, described alike so that one contract can test them all."""

from collections.abc import Callable
from typing import NamedTuple

import pytest
import torch
from hypothesis import strategies

from fastsod import ops
from fastsod.doctor import samples
from tests.backends import CUDA_TARGETS, TRITON_TARGETS


class Entry(NamedTuple):
    function: Callable
    names: str  # of the arguments that `make` returns
    make: Callable
    targets: list
    ragged: tuple  # sizes, batch first, that no tile divides
    tiny: tuple
    sizes: strategies.SearchStrategy  # at which no result is a single number
    registered: Callable  # the torch op, and its arguments from those of `function` and a backend


def _between(*bounds):
    return strategies.tuples(*(strategies.integers(*pair) for pair in bounds))


WGI = Entry(
    ops.wgi_fusion,
    "rgb depth residual conv_weight conv_bias gate_weight gate_bias mix_weight mix_bias",
    samples.wgi_arguments,
    TRITON_TARGETS,
    ragged=(2, 15, 3, 19, 7, 11),
    tiny=(1, 1, 1, 1, 1, 1),
    sizes=_between((1, 2), (2, 21), (2, 4), (4, 70), (1, 9), (2, 40)).map(
        lambda sizes: (sizes[0], sizes[1] * sizes[2], *sizes[2:])
    ),
    registered=lambda inputs, backend: (torch.ops.fastsod.wgi_fusion, (*inputs, backend)),
)
ATTENTION = Entry(
    ops.nonlocal_attention,
    "q k v",
    samples.attention_arguments,
    TRITON_TARGETS,
    ragged=(3, 33, 67, 41, 17),
    tiny=(1, 1, 2, 1, 1),
    sizes=_between((1, 3), (4, 210), (4, 300), (2, 140), (2, 70)),
    registered=lambda inputs, backend: (
        torch.ops.fastsod.nonlocal_attention,
        (*inputs, 1.0, True, backend),
    ),
)
RANKING = Entry(
    samples.seeded_ranking_loss,
    "pred target",
    samples.ranking_arguments,
    CUDA_TARGETS,
    ragged=(3, 7, 11),
    tiny=(1, 1, 1),
    sizes=_between((1, 5), (1, 70), (1, 70)),
    registered=lambda inputs, backend: (
        torch.ops.fastsod.depth_ranking_loss,
        (
            *(inputs[0], inputs[1].detach(), inputs[1] > 0, None),
            *(torch.tensor(1, device=inputs[0].device), 50, 0.02, 0.25, True, backend),
        ),
    ),
)
METRICS = Entry(
    ops.saliency_metrics,
    "preds masks",
    samples.metrics_arguments,
    CUDA_TARGETS,
    ragged=(3, 37, 53),
    tiny=(1, 1, 2),
    sizes=_between((1, 3), (1, 70), (2, 70)),
    registered=lambda inputs, backend: (
        torch.ops.fastsod.saliency_metrics,
        ([inputs[0]], [inputs[1]], True, True, False, backend),
    ),
)
DIFFERENTIABLE = {"wgi": WGI, "attention": ATTENTION, "ranking": RANKING}
ALL = DIFFERENTIABLE | {"metrics": METRICS}


def on_kernels(entries, only=None):
    """Parametrise a test by op and by each of its kernels, or those of them that `only` names."""
    cases = [
        pytest.param(entry, *target.values, id=f"{name}-{target.id}", marks=target.marks)
        for name, entry in entries.items()
        for target in entry.targets
        if only is None or target.id in only
    ]
    return pytest.mark.parametrize(("op", "target"), cases)
