import math

import numpy as np
import pytest

import fastsod
from fastsod.metrics import DepthMetrics, DepthProtocol

TRUTH = np.random.default_rng(0).uniform(1, 9, (6, 8))


def scores(estimate, truth, *arguments, **options):
    metrics = DepthMetrics(DepthProtocol(*arguments, **options))
    metrics.update(estimate, truth)
    return metrics.compute()


def test_worked_example():
    """Holes and truth past the limit are left out, and 30 is clamped to 10."""
    truth, estimate = np.array([[2, 4, 8, 0, np.nan, 10]]), np.array([[3.0, 4, 30, 1, 1, 1]])
    logs = np.log([1.5, 1, 1.25])
    assert scores(estimate, truth, "none", max_depth=10) == pytest.approx(
        {
            **{"rel": 0.25, "sq_rel": 1 / 3, "rms": math.sqrt(5 / 3), "count": 1},
            **{"rms_log": math.sqrt(logs @ logs / 3), "log10": math.log10(1.875) / 3},
            **{"silog": 100 * logs.std(), "delta1": 1 / 3, "delta2": 1, "delta3": 1},
        }
    )


@pytest.mark.parametrize(
    ("align", "estimate"),
    [("median", 7 * TRUTH), ("scale-shift", 3 - TRUTH / 5), ("inverse", 2 / TRUTH + 5)],
)
def test_each_alignment_undoes_its_own_ambiguity(align, estimate):
    assert scores(estimate, TRUTH, align, max_depth=10)["rel"] < 1e-12
    assert scores(estimate, TRUTH, "none")["rel"] > 0.1


@pytest.mark.parametrize("align", ["none", "median", "scale-shift", "inverse"])
def test_the_scores_do_not_depend_on_the_blocks(align, monkeypatch):
    estimate = np.random.default_rng(1).uniform(1, 3, TRUTH.shape) * TRUTH
    whole = scores(estimate, TRUTH, align, max_depth=8)
    monkeypatch.setattr("fastsod.metrics.depth.BLOCK", 5)
    assert scores(estimate, TRUTH, align, max_depth=8) == pytest.approx(whole, rel=1e-12)


def test_a_constant_estimate_of_another_size_becomes_the_mean():
    assert scores(np.full((5, 7), 0.1), TRUTH, "scale-shift")["rms"] == pytest.approx(TRUTH.std())


def test_nyus_crop_is_inclusive():
    estimate = np.full((480, 640), 2.0)
    estimate[46:470, 42:600] = 1
    rel = scores(estimate, np.ones((480, 640)), "none", nyu_crop=True)["rel"]
    assert rel == pytest.approx(1 - 424 * 558 / (426 * 560))


@pytest.mark.parametrize(
    ("estimate", "options", "message"),
    [
        (TRUTH * np.nan, {"align": "none"}, "not finite"),
        (TRUTH * 0, {"align": "median"}, "median is not positive"),
        (TRUTH, {"align": "inverse"}, "needs a --max-depth"),
        (TRUTH, {"align": "none", "nyu_crop": True}, "640×480"),
        (TRUTH, {"align": "none", "max_depth": 0.5}, "no image has ground truth"),
    ],
)
def test_what_cannot_be_scored_is_explained(estimate, options, message):
    with pytest.raises(fastsod.InputError, match=message):
        scores(estimate, TRUTH, **options)
