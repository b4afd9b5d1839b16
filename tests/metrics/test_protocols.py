"""The further scores and the other protocols, against peers and against their definitions."""

import pickle

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import loadmat

import fastsod
from benchmarks.peers import pysodmetrics_scores
from fastsod.evaluation import Selection, evaluate
from fastsod.metrics import SaliencyMetrics, leads
from fastsod.metrics.inputs import prepare
from tests.real_data import real_data
from tests.scenes import soft_scene

HANDLERS = {
    **{"precision": "Precision", "recall": "Recall", "iou": "IOU", "dice": "DICE", "fpr": "FPR"},
    **{"specificity": "Specificity", "ber": "BER", "accuracy": "OverallAccuracy", "f": "Fmeasure"},
}
seeded = settings(derandomize=True, max_examples=25, deadline=None)


def measured(pairs, **options):
    metrics = SaliencyMetrics(**options)
    for pair in pairs:
        metrics.update(*pair)
    return metrics


def noisy_pairs(seed, count=3, noise=60):
    random, pairs = np.random.default_rng(seed), []
    for _ in range(count):
        pred, mask = soft_scene(*random.integers(20, 50, 2), int(random.integers(2**31)))
        levels = pred * random.uniform(0.1, 0.7) + random.integers(0, noise, pred.shape)
        pairs.append((levels.astype(np.uint8), mask * np.uint8(255)))
    return pairs


@seeded
@given(st.integers(0, 2**32))
def test_the_headline_scores_agree_with_pysodmetrics(seed):
    pairs = noisy_pairs(seed)
    assert measured(pairs).compute() == pytest.approx(pysodmetrics_scores(pairs), abs=1e-9)


@seeded
@given(st.integers(0, 2**32), st.booleans())
def test_every_rule_agrees_with_pysodmetrics(seed, normalise):
    peer, pairs = pytest.importorskip("py_sod_metrics"), noisy_pairs(seed)
    pairs.append((pairs[0][0], 0 * pairs[0][1]))
    theirs = peer.FmeasureV2()
    for name, handler in HANDLERS.items():
        make = getattr(peer, f"{handler}Handler")
        theirs.add_handler(name, make(True, True, with_binary=True))
        theirs.add_handler(
            f"pooled_{name}", make(False, False, with_binary=True, sample_based=False)
        )
    for pred, mask in pairs:
        theirs.step(*((pred, mask) if normalise else (pred / 255, mask > 0)), normalize=normalise)
    expected, ours = theirs.get_results(), measured(pairs, scores="all", normalise=normalise)
    scores = ours.compute()
    for name in HANDLERS:
        curve = expected[name]["dynamic"]
        np.testing.assert_allclose(ours.curves()[name], curve, atol=1e-9, rtol=0)
        best = (
            {f"min_{name}": curve.min()} if name in ("ber", "fpr") else {f"max_{name}": curve.max()}
        )
        wanted = best | {
            **{f"mean_{name}": curve.mean(), f"adp_{name}": expected[name]["adaptive"]},
            f"bin_{name}": expected[name]["binary"],
            f"pooled_{name}": expected[f"pooled_{name}"]["binary"],
        }
        assert {key: scores[key] for key in wanted} == pytest.approx(wanted, abs=1e-9)


def test_kappa_auc_and_ap_are_scikit_learns():
    peer, ((pred, mask),) = pytest.importorskip("sklearn.metrics"), noisy_pairs(0, 1, noise=75)
    pred[0, :2] = 0, 255
    truth, levels = mask.ravel() > 0, pred.ravel()
    assert measured([(pred, mask)], scores="auc,ap,bin_kappa").compute() == pytest.approx(
        {
            "auc": peer.roc_auc_score(truth, levels),
            "ap": peer.average_precision_score(truth, levels),
            "bin_kappa": peer.cohen_kappa_score(truth, levels > 127),
            "count": 1,
        }
    )
    pair = np.uint8([[255, 0, 0, 0]]), np.uint8([[1, 1, 0, 0]])
    assert measured([pair], scores="kappa").compute()["bin_kappa"] == 0.5


@pytest.mark.parametrize(("normalise", "mae"), [(True, 0.0625), (False, 0.000245)])
def test_one_faint_pixel_on_an_empty_mask(normalise, mae):
    pair = np.diag(np.uint8([1, 0, 0, 0])), np.zeros((4, 4), bool)
    assert measured([pair], normalise=normalise).compute()["mae"] == pytest.approx(mae, abs=1e-6)


def test_matlab_rounds_halves_up_and_is_strict_for_e():
    pred = np.uint8(
        [[45, 40, 20, 10, 10], [31, 45, 12, 10, 17], [24, 38, 10, 10, 10], [10, 17, 10, 10, 12]]
    )
    mask = np.pad(np.ones((2, 2), bool), ((0, 2), (0, 3)))
    assert measured([(pred, mask)], matlab=True).compute()["s"] == pytest.approx(0.442049, abs=1e-6)
    curves = measured([(mask, mask)], matlab=True).curves()
    assert [curves["f"][0], *curves["e"][[0, -1]]] == pytest.approx([1, 5 / 19, 20 / 19])


def test_matlab_resizes_bicubically_wherever_the_map_lies():
    pred, mask = soft_scene(20, 30)[0], soft_scene(47, 19)[1]
    levels = prepare(pred, mask, is_bicubic=True)[0].astype(int)
    on_device = prepare(torch.tensor(pred), torch.tensor(mask), is_bicubic=True)[0].numpy()
    assert np.abs(levels - on_device).mean() < 0.5 < np.abs(levels - prepare(pred, mask)[0]).mean()


@pytest.mark.parametrize("method", ["Amulet", "DSS"])
def test_published_maps_agree_with_matlab(method):
    maps = real_data(f"sod-maps/{method}")
    theirs, selection = loadmat(f"{maps}.mat"), Selection([real_data("sod")], [maps])
    (table,) = evaluate(selection, scores="s,mae,auc", matlab=True, per_image=True)
    ours = table.metrics[method].per_image()
    for name, key in (("s", "S_measure_image"), ("mae", "MAE_image")):
        np.testing.assert_allclose(np.sort(ours[name]), np.sort(theirs[key][:, 0]), atol=1e-9)


def test_empty_masks_are_counted_and_can_be_left_out():
    pairs = noisy_pairs(1)
    with_empty = [pairs[0], (pairs[0][0], 0 * pairs[0][1]), *pairs[1:]]
    kept, skipping = measured(with_empty), measured(with_empty, skip_empty=True, per_image=True)
    assert (kept.empty_masks, skipping.empty_masks, kept.compute()["count"]) == (1, 1, 4)
    assert skipping.compute() == pytest.approx(measured(pairs).compute())
    assert np.isnan(skipping.per_image()["s"]).tolist() == [False, True, False, False]


def test_merged_states_keep_each_images_scores_in_order():
    pairs, options = noisy_pairs(2, count=4), {"scores": "all", "per_image": True}
    merged = measured(pairs[:1], **options)
    merged.merge(pickle.loads(pickle.dumps(measured(pairs[1:], **options))))
    assert merged.compute() == pytest.approx(measured(pairs, scores="all").compute())
    for index, pair in enumerate(pairs):
        own = {name: values[index] for name, values in merged.per_image().items()}
        assert own | {"count": 1} == pytest.approx(measured([pair], scores="all").compute())
    with pytest.raises(fastsod.InputError, match="different options"):
        merged.merge(SaliencyMetrics(matlab=True, **options))


def test_the_state_grows_only_on_request():
    pairs = noisy_pairs(3)
    few, many = (len(pickle.dumps(measured(pairs * count))) for count in (1, 30))
    assert few == many


def test_reweighting_is_scoring_the_resampled_dataset():
    pairs = noisy_pairs(4)
    drawn = measured(pairs, scores="all", per_image=True).reweighted(np.array([[2, 0, 1]]) / 3)
    expected = measured([pairs[0], pairs[0], pairs[2]], scores="all").compute()
    assert {name: value[0] for name, value in drawn.items()} | {"count": 3} == pytest.approx(
        expected
    )


def test_pairing_finds_a_small_steady_lead_among_varied_images():
    bootstrap, pairs = pytest.importorskip("scipy.stats").bootstrap, noisy_pairs(5, count=40)
    worse = [(np.where(mask, pred, pred + 1), mask) for pred, mask in pairs]
    both = {"worse": worse, "better": pairs}
    methods = {name: measured(own, normalise=False, per_image=True) for name, own in both.items()}
    ((method, rival, lead, low, high),) = leads(methods)["mae"]
    errors = [methods[name].per_image()["mae"] for name in ("worse", "better")]
    expected = bootstrap([errors[0] - errors[1]], np.mean, method="percentile").confidence_interval
    assert (method, rival) == ("better", "worse")
    assert 0 < low < lead < high < errors[0].std()
    assert [low, high] == pytest.approx(expected, abs=(high - low) / 10)
    assert leads(methods, "worse")["mae"][0][2:] == pytest.approx((-lead, -high, -low))
