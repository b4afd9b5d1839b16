import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import fastsod
from fastsod.data import batches
from fastsod.data.dataset import open_dataset
from fastsod.data.demo import write_scenes


@pytest.fixture
def samples(tmp_path):
    write_scenes(tmp_path, 12, seed=0)
    return open_dataset(tmp_path).samples


def take(samples, count, seed=0):
    stream = batches.Batches(samples, 5, 64, "bilinear", seed, torch.device("cpu"))
    return list(itertools.islice(stream, count))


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
        assert len(batch.depth) == sum(sample.depth is not None for sample in batch.samples)
        torch.testing.assert_close(batch.mask, batch.image[:4, :1])
        torch.testing.assert_close(
            batch.depth, batch.image[-len(batch.depth) :, :1], atol=0.005, rtol=0
        )
        assert batch.valid.all()


def test_a_depth_array_lying_on_its_side_is_refused(samples, tmp_path):
    Image.new("RGB", (6, 4)).save(photo := tmp_path / "a.png")
    np.save(depth := tmp_path / "a.npy", np.ones((6, 4)))
    with pytest.raises(fastsod.InputError, match=r"a\.npy is 4×6 but .* is 6×4"):
        take([replace(samples[0], image=photo, mask=None, depth=depth)], 1)


def test_every_sample_comes_once_an_epoch(samples):
    order = [sample for batch in take(samples, 5) for sample in batch.samples]
    assert set(order[:12]) == set(order[12:24]) == set(samples)
    assert order[:12] != order[12:24]


def test_batches_depend_on_the_seed_and_not_on_the_cache(samples, monkeypatch):
    cached = take(samples, 2)[1].image
    monkeypatch.setattr(batches, "CACHE_BYTES", 0)
    assert torch.equal(take(samples, 2)[1].image, cached)
    assert not torch.equal(take(samples, 2, seed=1)[1].image, cached)
