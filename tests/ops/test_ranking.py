import math
from functools import partial

import pytest
import torch

import fastsod
from benchmarks.literal import ranking_batched
from fastsod.ops import depth_ranking_loss, ranking
from fastsod.ops.ranking.reference import sample_pairs
from fastsod.ops.samples import ranking_arguments
from fastsod.testing.samples import seeded_ranking_loss
from tests.backends import CPP, CUDA_TARGETS, REFERENCE, assert_matches_reference, run_on

on_every_kernel = pytest.mark.parametrize("target", CUDA_TARGETS)
everywhere = pytest.mark.parametrize(
    "target", [pytest.param(REFERENCE, id="reference"), *CUDA_TARGETS]
)


def seeded(**options):
    return partial(seeded_ranking_loss, **options)


def on_a_row(target, pred, depth, pairs, **options):
    """The loss and its gradient for one image of one row."""
    maps = [torch.tensor(values).view(1, 1, 1, -1) for values in (pred, depth)]
    inputs = [*maps, None, torch.tensor([pairs])]
    loss, grad = run_on(target, seeded(**options), inputs, torch.ones(()))
    return loss.item(), grad.flatten().tolist()


def softplus(x):
    return math.log1p(math.exp(x))


@everywhere
@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({"drop": 0}, [softplus(-2), softplus(3), 0.01, softplus(0.1)]),
        ({}, [softplus(-2), softplus(3), softplus(0.1)]),
        ({"drop": 0.34, "trim": "unequal"}, [softplus(3), 0.01, softplus(0.1)]),
    ],
)
def test_worked_example(target, options, kept):
    pred, depth = [2.0, 0.0, 0.1, -3.0, 0.0], [0.9, 0.5, 0.505, 0.7, 0.6]
    loss, _ = on_a_row(target, pred, depth, [[0, 1], [1, 3], [1, 2], [2, 4]], **options)
    assert loss == pytest.approx(sum(kept) / len(kept), rel=1e-6)


@everywhere
def test_pairs_tied_at_the_cut_share_its_weight(target):
    loss, grad = on_a_row(target, [0.0] * 8, [1.0, 0.0] * 4, [[0, 1], [2, 3], [4, 5], [6, 7]])
    assert loss == pytest.approx(math.log(2))
    assert grad == pytest.approx([-0.125, 0.125] * 4)


@everywhere
def test_huge_gaps_stay_finite(target):
    loss, grad = on_a_row(target, [1e4, -1e4], [0.1, 0.9], [[0, 1]])
    assert (loss, grad) == (2e4, [1, -1])
    assert on_a_row(target, [-1e4, 1e4], [0.1, 0.9], [[0, 1]]) == (0, [0, 0])


@everywhere
@pytest.mark.parametrize("spoilt", ["pred", "depth"])
def test_nan_is_not_cut_away(target, spoilt):
    maps = {"pred": [0.0, 1.0, 2.0], "depth": [0.1, 0.5, 0.9]}
    maps[spoilt][2] = math.nan
    loss, _ = on_a_row(target, *maps.values(), [[0, 1], [1, 0], [0, 0], [1, 2]])
    assert math.isnan(loss)


@on_every_kernel
@pytest.mark.parametrize("trim", ["all", "unequal"])
@pytest.mark.parametrize("valid_share", [None, 0.7, 0.002])
@pytest.mark.parametrize("sizes", [(1, 1, 1), (3, 17, 23), (2, 150, 131)], ids=str)
def test_drawn_pairs_values_and_gradients(target, trim, valid_share, sizes):
    pred, depth = ranking_arguments(*sizes)
    valid = None if valid_share is None else torch.rand(pred.shape) < valid_share
    op = seeded(trim=trim, num_pairs=1101)
    assert_matches_reference(op, [pred, depth, valid], target)


@on_every_kernel
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_given_pairs_dtypes_and_strided_tensors(target, dtype):
    pred, depth = (tensor.mT for tensor in ranking_arguments(2, 9, 14))
    valid, pairs = torch.rand(2, 1, 9, 14).mT < 0.8, torch.randint(9 * 14, (2, 2, 301)).mT
    assert_matches_reference(seeded(), [pred, depth, valid, pairs], target, dtype)


@everywhere
@pytest.mark.parametrize("batch", [0, 2])
def test_without_a_valid_pixel_the_loss_is_zero(target, batch):
    holes = torch.full((batch, 1, 5, 5), torch.nan)
    inputs = [holes, holes, holes.isfinite()]
    loss, grad = run_on(target, seeded(), inputs, torch.ones(()))
    assert loss == 0
    assert not grad.any()


def test_pairs_are_uniform_and_independent_over_the_valid_pixels():
    valid = torch.tensor([[False, True, True, False, True, False]])
    pairs = sample_pairs(torch.tensor(5), valid, 90_000)[0]
    counts = torch.bincount(pairs[:, 0] * 6 + pairs[:, 1], minlength=36).view(6, 6)
    expected = 10_000 * (valid.T & valid)
    assert (counts - expected).abs().le(4 * expected.sqrt()).all()


def test_each_call_draws_new_pairs_from_the_global_generator():
    maps = ranking_arguments(1, 20, 20)
    torch.manual_seed(3)
    first, second = depth_ranking_loss(*maps), depth_ranking_loss(*maps)
    torch.manual_seed(3)
    assert depth_ranking_loss(*maps) == first != second


@pytest.mark.parametrize("by_topk", [False, True])
def test_the_benchmarks_baseline_is_the_same_loss(by_topk):
    maps, pairs = torch.rand(2, 2, 1, 50, 50), torch.randint(2500, (2, 300, 2))
    expected = depth_ranking_loss(*maps, pairs=pairs)
    torch.testing.assert_close(ranking_batched(*maps, pairs, by_topk), expected)


@on_every_kernel
def test_deterministic_mode_repeats_a_gradient_bit_for_bit(target, threads):
    """Each pixel is in hundreds of pairs, so the order of the additions would show."""
    maps = ranking_arguments(3, 4, 4)
    first, *others = (run_on(target, seeded(), maps, torch.ones(())) for _ in range(5))
    for other in others:
        torch.testing.assert_close(other, first, rtol=0, atol=0)


@pytest.mark.parametrize("target", CPP)
def test_the_kernel_itself_reads_nothing_for_a_bad_pair(target, monkeypatch):
    monkeypatch.setattr(ranking, "_check_offsets", lambda *_: None)
    pred, depth, bad_pairs = [1.0, 0.0], [0.9, 0.1], [[2**40, 0], [1, -(2**40)], [2, 0], [0, -1]]
    expected = on_a_row(target, pred, depth, [[0, 1]])
    assert on_a_row(target, pred, depth, [[0, 1], *bad_pairs]) == expected


@pytest.mark.parametrize("backend", ["auto", "reference"])
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("target", torch.zeros(2, 1, 7, 6)),
        ("valid", torch.zeros(2, 1, 6, 7)),
        ("pairs", torch.zeros(2, 4, 2, dtype=torch.int32)),
        ("pairs", torch.full((2, 4, 2), 42)),
        ("pairs", torch.full((2, 4, 2), -1)),
        ("num_pairs", -1),
        ("delta", -0.1),
        ("drop", 1.0),
        ("trim", "equal"),
    ],
)
def test_a_bad_argument_is_named(backend, name, value):
    arguments = dict(zip(("pred", "target"), ranking_arguments(2, 6, 7), strict=True)) | {
        name: value
    }
    with fastsod.use_backend(backend), pytest.raises(fastsod.InputError, match=f"^{name} must"):
        depth_ranking_loss(**arguments)
