import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from fastsod.data import shrinking
from fastsod.data.augment import Augmentation, recolour
from fastsod.data.batches import Batches
from fastsod.data.demo import write_scenes
from fastsod.data.order import SampleOrder
from fastsod.data.store import Store, decode
from tests.datasets import open_one

AUGMENTATION = Augmentation(zoom=1.2, rotation=10, mirror=True)


@pytest.fixture
def samples(tmp_path):
    write_scenes(tmp_path, 12, seed=0)
    return open_one(tmp_path).samples


def take(samples, count, seed=0, cache=math.inf, **dealing):
    order, store = SampleOrder(samples, 5, [seed]), Store(samples, 77, "bilinear", cache)
    batches = Batches(order, store, AUGMENTATION, 64, torch.device("cpu"), **dealing)
    return [part for parts in itertools.islice(batches.stream(1), count) for part in parts]


def test_labels_stay_on_their_own_pixels_in_mixed_batches(samples):
    # With the mask as photo and as depth too, all three must come out of augmentation alike.
    alike = [replace(sample, image=sample.mask, depth=sample.mask) for sample in samples]
    mixed = (
        alike[:4]
        + [replace(s, depth=None) for s in alike[4:8]]
        + [replace(s, mask=None) for s in alike[8:]]
    )
    for batch in take(mixed, 4):
        assert len(batch.mask) == 4
        torch.testing.assert_close(batch.mask, batch.image[:4, :1])
        torch.testing.assert_close(
            batch.depth, batch.image[-len(batch.depth) :, :1], atol=0.005, rtol=0
        )
        assert batch.valid.all()


def test_holes_follow_the_augmentation(samples, tmp_path):
    np.save(holed := tmp_path / "a.npy", samples[0].read_mask().salient * 2.0)
    (batch,) = take([replace(samples[0], depth=holed)], 1)
    assert set(batch.valid[batch.mask > 0.99].tolist()) == {True}
    assert set(batch.valid[batch.mask < 0.01].tolist()) == {False}


def test_every_sample_comes_once_an_epoch(samples):
    order = [sample for step in range(1, 6) for sample in SampleOrder(samples, 5, [0])(step)]
    assert set(order[:12]) == set(order[12:24]) == set(samples)
    assert order[:12] != order[12:24]


def test_batches_depend_on_the_seed_and_not_on_the_cache_or_the_dealing(samples):
    whole = take(samples, 1)[0].image
    assert torch.equal(take(samples, 1, cache=0)[0].image, whole)
    assert torch.equal(take(samples, 1, parts=[1], part_count=2)[0].image, whole[1::2])
    assert not torch.equal(take(samples, 1, seed=1)[0].image, whole)


@pytest.mark.parametrize("resampling", shrinking.RESAMPLING)
def test_training_and_prediction_resize_alike(samples, resampling):
    expected = np.asarray(
        Image.open(samples[0].image).resize((50, 50), shrinking.RESAMPLING[resampling])
    )
    np.testing.assert_allclose(decode(samples[0], 50, resampling).colour[..., :3], expected, atol=1)


def test_a_pasted_object_brings_its_mask_and_spares_rows_with_depth(samples):
    alike = [replace(sample, image=sample.mask, depth=None) for sample in samples[:4]]
    order = SampleOrder([*alike, samples[4]], 5, [0])
    plain, pasted = (
        next(
            Batches(
                order,
                Store([], 64, "bilinear", 0),
                Augmentation(1, 0, False, paste=share),
                64,
                torch.device("cpu"),
            ).stream(1)
        )[0]
        for share in (0, 0.999)
    )
    assert (pasted.mask.sum((1, 2, 3)) > plain.mask.sum((1, 2, 3))).tolist() == [True] * 4 + [False]
    assert (pasted.image[:4, :1] - pasted.mask[:4]).abs().max() <= 0.2501  # at a soft edge
    assert torch.equal(pasted.image[4], plain.image[4])


def test_colour_changes_stay_in_range_and_vanish_at_zero():
    photos, random = torch.rand(4, 3, 8, 8), np.random.default_rng(0)
    same, changed = (
        recolour(
            photos, torch.from_numpy(Augmentation(1, 0, False, strength).random_colours(4, random))
        )
        for strength in (0, 0.3)
    )
    torch.testing.assert_close(same, photos)
    assert 0 <= changed.min() <= changed.max() <= 1
    assert 0.02 < (changed - photos).abs().mean() < 0.25
