import math
from functools import partial

import torch

from benchmarks.cases import (
    DEVICE,
    FP32,
    REFERENCE,
    Case,
    benchmarked,
    describe,
    differentiating,
    on_backend,
)
from benchmarks.literal import ranking_batched
from fastsod.ops import depth_ranking_loss

STOCK = {"kthvalue": ranking_batched, "topk": partial(ranking_batched, by_topk=True)}


def ranking_case(batch, side, with_backward, targets, holes=0):
    def prepare(way):
        pred, target, noise = torch.rand(3, batch, 1, side, side)
        target, valid = target.to(DEVICE), (noise >= holes).to(DEVICE) if holes else None
        if way == "compiled":
            loss = torch.compile(STOCK["topk"], dynamic=False)
        else:
            loss = STOCK.get(way) or on_backend(way, partial(depth_ranking_loss, valid=valid))
        return differentiating(lambda leaf: [loss(leaf, target)], [pred], FP32, with_backward)

    # 6,000 ends touch this share of a map's cache lines; a gradient is written whole.
    touched = 1 - math.exp(-6000 / (side**2 / 16))
    return Case(
        "Ranking loss",
        f"{batch}×{side}²{f', {holes:.0%} holes' * bool(holes)}, {describe(FP32, with_backward)}",
        prepare,
        tolerance=0.03,  # Each way draws its own pairs. A test compares them on the same ones.
        compared_results=1,
        operations=0,
        bytes_moved=batch * side**2 * (4 * (2 * touched + with_backward) + bool(holes)),
        targets=targets,
    )


def cases():
    for size in [(10, 224), (64, 384)]:
        for with_backward in (False, True):
            yield ranking_case(*size, with_backward, {tuple(STOCK): 5 if DEVICE == "cuda" else 4})
    for batch, side, holes in [(10, 224, 0.1), (1, 97, 0), (2, 1500, 0.5)]:
        yield ranking_case(batch, side, True, {(REFERENCE,): 1}, holes)


@benchmarked(cases())
def test_ranking(measure):
    measure()
