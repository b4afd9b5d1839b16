"""The boundary scores' kernel against their reference, and that against other implementations."""

import numpy as np
import pytest

import fastsod
from benchmarks.peers import boundary_scores_by_opencv
from fastsod.metrics import SaliencyMetrics
from fastsod.metrics.boundary import BOUNDARY_SCORES, boundary_scores
from fastsod.ops.samples import metrics_arguments
from tests.backends import CPP

SIZES = [(1, 2), (9, 1), (37, 53), (64, 64), (63, 129), (300, 400), (700, 130)]


def pairs(size):
    preds, masks = (list(item.numpy()) for item in metrics_arguments(3, *size))
    noise = np.random.default_rng(0).integers(0, 256, size, np.uint8)
    flat = [np.zeros(size, bool), np.ones(size, bool)]
    return [*preds, noise, noise, noise * 0, preds[0] // 3], [*masks, *flat, masks[0], noise > 99]


@pytest.mark.parametrize("target", CPP)
@pytest.mark.parametrize("size", SIZES, ids=str)
@pytest.mark.parametrize("normalise", [True, False])
def test_the_kernel_is_the_reference(target, size, normalise):
    preds, masks = pairs(size)
    with fastsod.use_backend("reference"):
        expected = boundary_scores(preds, masks, normalise=normalise)
    with fastsod.use_backend(target.backend):
        actual = boundary_scores(preds, masks, normalise=normalise, threads=3)
    np.testing.assert_allclose(actual, expected, atol=1e-12)


@pytest.mark.parametrize("size", [(300, 400), (1100, 900)], ids=str)
def test_they_are_those_of_opencv_and_pysodmetrics(size):
    preds, masks = (item.numpy() for item in metrics_arguments(2, *size))
    expected = [boundary_scores_by_opencv(*pair) for pair in zip(preds, masks, strict=True)]
    np.testing.assert_allclose(boundary_scores(preds, masks), expected, atol=1e-12)


def test_a_square_that_has_moved_scores_by_the_definitions():
    mask, pred = np.zeros((2, 100, 100), bool)
    mask[20:60, 20:60], pred[20:60, 30:70] = True, True
    metrics = SaliencyMetrics(scores="boundary")
    metrics.update(pred, mask)
    scores = metrics.compute()
    assert list(scores) == [*BOUNDARY_SCORES, "count"]
    # Bands are 3 wide and hold 444 pixels; the two share 30 columns at the top and at the bottom.
    assert scores["boundary_iou"] == pytest.approx(180 / (2 * 444 - 180))
    # Of an outline's 156 pixels, 33 on each long side and 3 by each of two corners are within 3.
    assert scores["boundary_f"] == pytest.approx(72 / 156)
