import math

import pytest
import torch

import fastsod
from fastsod.ops import depth_ranking_loss
from fastsod.ops.ranking_reference import sample_pairs
from tests.backends import CUDA_TARGETS, REFERENCE, assert_matches_reference, value_and_gradients

on_every_kernel = pytest.mark.parametrize("target", CUDA_TARGETS)
everywhere = pytest.mark.parametrize(
    "target", [pytest.param(REFERENCE, id="reference"), *CUDA_TARGETS]
)


def problem(batch, height, width):
    """8-bit depth, so that equal pairs, zeros and ratios of exactly 1.02 all occur."""
    shape = (batch, 1, height, width)
    return torch.randn(shape), torch.randint(0, 3, shape) * torch.randint(48, 54, shape) / 255


def seeded(**options):
    def op(pred, depth, valid=None, pairs=None):
        generator = torch.Generator().manual_seed(7)
        return depth_ranking_loss(
            pred, depth.detach(), valid=valid, pairs=pairs, generator=generator, **options
        )

    return op


def on_a_row(target, pred, depth, pairs, **options):
    """The loss and its gradient for one image of one row."""
    maps = [torch.tensor(values).view(1, 1, 1, -1) for values in (pred, depth)]
    inputs = [*maps, None, torch.tensor([pairs])]
    loss, grad = value_and_gradients(
        seeded(**options), inputs, target, torch.float32, torch.ones(())
    )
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
    pred, depth = problem(*sizes)
    valid = None if valid_share is None else torch.rand(pred.shape) < valid_share
    op = seeded(trim=trim, num_pairs=1100)
    assert_matches_reference(op, [pred, depth, valid], target, torch.tensor(-1.5))


@on_every_kernel
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_given_pairs_dtypes_and_strided_tensors(target, dtype):
    pred, depth = (tensor.mT for tensor in problem(2, 9, 14))
    valid, pairs = torch.rand(2, 1, 9, 14).mT < 0.8, torch.randint(9 * 14, (2, 2, 301)).mT
    assert_matches_reference(seeded(), [pred, depth, valid, pairs], target, torch.ones(()), dtype)


@everywhere
@pytest.mark.parametrize("batch", [0, 2])
def test_without_a_valid_pixel_the_loss_is_zero(target, batch):
    holes = torch.full((batch, 1, 5, 5), torch.nan)
    inputs = [holes, holes, holes.isfinite()]
    loss, grad = value_and_gradients(seeded(), inputs, target, torch.float32, torch.ones(()))
    assert loss == 0
    assert not grad.any()


def test_pairs_are_uniform_and_independent_over_the_valid_pixels():
    valid = torch.tensor([[False, True, True, False, True, False]])
    pairs = sample_pairs(torch.tensor(5), valid, 90_000)[0]
    counts = torch.bincount(pairs[:, 0] * 6 + pairs[:, 1], minlength=36).view(6, 6)
    expected = 10_000 * (valid.T & valid)
    assert (counts - expected).abs().le(4 * expected.sqrt()).all()


def test_each_call_draws_new_pairs_from_the_global_generator():
    maps = problem(1, 20, 20)
    torch.manual_seed(3)
    first, second = depth_ranking_loss(*maps), depth_ranking_loss(*maps)
    torch.manual_seed(3)
    assert depth_ranking_loss(*maps) == first != second


def test_registration():
    pred, depth = problem(2, 6, 7)
    arguments = (
        pred.requires_grad_(),
        depth,
        depth > 0,
        None,
        torch.tensor(1),
        50,
        0.02,
        0.25,
        True,
    )
    results = torch.library.opcheck(torch.ops.fastsod.depth_ranking_loss, (*arguments, "auto"))
    assert set(results.values()) == {"SUCCESS"}
    compiled = torch.compile(depth_ranking_loss, fullgraph=True, backend="aot_eager")
    pairs = torch.randint(42, (2, 9, 2))
    assert compiled(pred, depth, pairs=pairs) == depth_ranking_loss(pred, depth, pairs=pairs)


@pytest.mark.parametrize("backend", ["auto", "reference"])
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("pred", torch.zeros(2, 6, 7)),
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
    arguments = dict(zip(("pred", "target"), problem(2, 6, 7), strict=True)) | {name: value}
    with fastsod.use_backend(backend), pytest.raises(fastsod.InputError, match=f"^{name} must"):
        depth_ranking_loss(**arguments)
