import multiprocessing

import numpy as np
import pytest
import torch
from PIL import Image

import fastsod
from benchmarks.peers import pysodmetrics_scores
from fastsod.metrics import SaliencyMetrics
from fastsod.metrics.inputs import prepare, resize_bilinear
from fastsod.ops.samples import metrics_arguments
from fastsod.support.pixels import foreground
from tests.backends import HAS_GPU
from tests.datasets import score_folder
from tests.real_data import real_data
from tests.scenes import soft_scene


def scores(pred, mask, **options):
    metrics = SaliencyMetrics(**options)
    metrics.update(pred, mask)
    return metrics.compute()


@pytest.mark.parametrize("backend", ["auto", "reference"])
def test_worked_example(backend):
    pred = np.uint8(
        [[45, 40, 20, 10, 10], [31, 45, 12, 10, 17], [24, 38, 10, 10, 10], [10, 17, 10, 10, 12]]
    )
    mask = np.zeros((4, 5), bool)
    mask[:2, :2] = True
    expected = {
        **{"mae": 0.127142857143, "s": 0.765822831154, "weighted_f": 0.764815546437},
        **{"adp_f": 0.838709677419, "mean_f": 0.720957327817, "max_f": 0.928571428571},
        **{"adp_e": 0.983741327298, "mean_e": 0.849235754201, "max_e": 0.983741327298},
    }
    with fastsod.use_backend(backend):
        assert scores(pred, mask) == pytest.approx(expected | {"count": 1}, abs=1e-11)


@pytest.mark.parametrize(
    ("salient", "expected"),
    [
        (np.s_[1, 1], {"s": 1}),
        (np.s_[:, 0], {"s": 1}),
        (np.s_[:, -1], {"s": 1}),
        (np.s_[:0], {"mae": 0, "s": 1, "max_f": 0, "weighted_f": 0}),
        (np.s_[:2], {"adp_e": 16 / 15}),
        (np.s_[1:3, 1:3], {"max_f": 1, "mean_f": 0.997275}),
    ],
)
def test_perfect_predictions(salient, expected):
    mask = np.zeros((4, 4), np.uint8)
    mask[salient] = 255
    actual = scores(mask, mask)
    assert {name: actual[name] for name in expected} == pytest.approx(expected, abs=1e-6)


def test_generated_maps_agree_with_pysodmetrics():
    random, pairs = np.random.default_rng(0), []
    for seed in range(12):
        pred, mask = soft_scene(*random.integers(24, 120, 2), seed)
        noisy = pred * random.uniform(0.1, 0.8) + random.integers(0, 40, pred.shape)
        pairs.append((noisy.astype(np.uint8), mask * np.uint8(255)))
    assert scores(*zip(*pairs, strict=True)) == pytest.approx(pysodmetrics_scores(pairs), abs=1e-9)


@pytest.mark.parametrize("method", ["Amulet", "DSS"])
def test_published_maps_agree_with_pysodmetrics(method):
    maps, masks = real_data(f"sod-maps/{method}"), real_data("sod/masks")
    pairs = [
        [np.asarray(Image.open(folder / path.name).convert("L")) for folder in (maps, masks)]
        for path in masks.iterdir()
    ]
    assert score_folder(maps, masks) == pytest.approx(pysodmetrics_scores(pairs), abs=1e-9)


@pytest.mark.parametrize("device", ["cpu", *["cuda"] * HAS_GPU])
def test_every_form_of_input_gives_the_same_scores(device):
    preds, masks = map(np.stack, zip(*(soft_scene(24, 36, seed) for seed in range(3)), strict=True))
    pred_tensor, mask_tensor = (torch.from_numpy(array).to(device) for array in (preds, masks))
    forms = [
        (preds / 255, masks * 0.6),
        (preds[:, None], masks.astype(np.int64)),
        (list(preds), list(np.where(masks, 129, 128).astype(np.uint8))),
        (pred_tensor, mask_tensor.byte()),
        ((pred_tensor / 255).requires_grad_()[:, None], mask_tensor.float()[:, None]),
        ((pred_tensor / 255).half(), masks),
    ]
    expected = scores(preds, masks)
    for form in forms:
        assert scores(*form) == pytest.approx(expected, abs=1e-12)


def test_a_prediction_is_resized_to_its_mask_without_antialiasing():
    pred, mask = soft_scene(61, 24)[0], soft_scene(25, 37)[1]
    resized = torch.nn.functional.interpolate(
        torch.tensor(pred)[None, None].double(), (25, 37), mode="bilinear"
    )
    assert scores(pred, mask) == pytest.approx(scores(resized.round().byte(), mask), abs=1e-4)


@pytest.mark.parametrize("size", [(2, 1), (5, 90), (14, 18), (21, 27), (3, 4)], ids=str)
def test_the_resizing_kernel_rounds_as_its_reference(size):
    pred = np.random.default_rng(0).integers(0, 256, (7, 9), np.uint8)
    expected = resize_bilinear(pred, size).round()
    np.testing.assert_array_equal(prepare(pred, np.ones(size, bool))[0], expected)


def test_a_batch_of_tensors_is_prepared_as_its_images_are():
    """A GPU's batches go through whole. Each mask has its own rule for 1."""
    preds, masks = metrics_arguments(2, 20, 30)
    preds, masks = preds[:, ::3] / 255, masks.byte()
    masks[1, 0, 0] = 255
    levels, truths, is_legal = prepare(preds, masks)
    assert is_legal
    for index in range(2):
        expected = prepare(preds[index].numpy(), masks[index].numpy())
        np.testing.assert_array_equal(levels[index], expected[0])
        np.testing.assert_array_equal(truths[index], expected[1])


@pytest.mark.filterwarnings("ignore:.*fork")
def test_batches_can_be_scored_in_a_forked_process():
    batch = tuple(zip(soft_scene(24, 24), soft_scene(24, 36), strict=True))
    expected = scores(*batch)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.starmap_async(scores, [batch]).get(timeout=120) == [expected]


def test_weighted_f_can_be_left_out():
    full = scores(*soft_scene(24, 24))
    del full["weighted_f"]
    assert scores(*soft_scene(24, 24), weighted_f=False) == full


@pytest.mark.parametrize(
    ("pred", "mask", "message"),
    [
        (np.full((4, 4), 2.5), np.ones((4, 4)), "apply a sigmoid"),
        (np.full((4, 4), np.nan), np.ones((4, 4)), "NaN"),
        (np.ones((4, 4)), np.full((4, 4), np.nan), "NaN"),
        (np.ones((4, 4), np.int32), np.ones((4, 4)), "pred must be uint8"),
        (np.ones((20, 20, 3)), np.ones((20, 20, 3)), "pred must have shape"),
        (np.ones((2, 4, 4)), np.ones((3, 4, 4)), "pred holds 2 images but mask holds 3"),
        (np.ones((1, 1)), np.ones((1, 1)), "must have 2 to"),
    ],
)
def test_bad_input_is_refused_and_leaves_no_trace(pred, mask, message):
    metrics = SaliencyMetrics()
    with pytest.raises(fastsod.InputError, match=message):
        metrics.update(pred, mask)
    with pytest.raises(fastsod.InputError, match="nothing to score"):
        metrics.compute()


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_a_mask_of_class_numbers_is_never_silently_empty(convert):
    classes = np.uint8([[0, 1, 2, 255], [0, 0, 20, 0]])
    graded = np.uint8([[0, 1, 2, 255], [0, 21, 128, 129]])
    masks = foreground(convert(np.stack([classes, graded])))
    np.testing.assert_array_equal(masks, [(classes > 0) & (classes < 255), graded > 128])
