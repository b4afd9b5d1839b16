import numpy as np
import pytest
from scipy import ndimage

import fastsod
from fastsod.runtime import matting
from tests.backends import CPP

SIZES = [(1, 1), (1, 9), (7, 1), (33, 47), (70, 530)]


def patchy_alpha(size):
    noise = ndimage.gaussian_filter(np.random.default_rng(0).standard_normal(size), 1.2)
    return (128 + 900 * noise).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize("target", CPP)
@pytest.mark.parametrize("size", SIZES, ids=str)
@pytest.mark.parametrize("large_photo", [0, 2**20])
def test_the_foreground_kernel_is_its_reference(target, size, large_photo, monkeypatch):
    monkeypatch.setattr(matting, "LARGE_PHOTO", large_photo)
    photo, alpha = (
        np.random.default_rng(1).integers(0, 256, (*size, 3), np.uint8),
        patchy_alpha(size),
    )
    with fastsod.use_backend("reference"):
        expected = matting.estimate_foreground(photo, alpha)
    with fastsod.use_backend(target.backend):
        actual = matting.estimate_foreground(photo, alpha, threads=3)
    assert np.abs(actual.astype(int) - expected).max() <= 1


@pytest.mark.parametrize("target", CPP)
@pytest.mark.parametrize("size", SIZES, ids=str)
@pytest.mark.parametrize("ground", [0, 255])
def test_the_regions_kernel_is_its_reference(target, size, ground):
    actual, expected = (
        ((patchy_alpha(size) - 150.0) * 2).clip(0).astype(np.uint8) ^ ground for _ in "ab"
    )
    with fastsod.use_backend("reference"):
        matting.remove_regions(expected, ground, 128, 900)
    with fastsod.use_backend(target.backend):
        matting.remove_regions(actual, ground, 128, 900)
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("target", CPP)
@pytest.mark.parametrize("size", SIZES, ids=str)
def test_the_compositing_kernel_is_its_reference(target, size):
    random = np.random.default_rng(0)
    rgba, ground = (random.integers(0, 256, (*size, count), np.uint8) for count in (4, 3))
    with fastsod.use_backend("reference"):
        matting.composite(rgba, expected := ground.copy())
    with fastsod.use_backend(target.backend):
        matting.composite(rgba, ground, threads=3)
    np.testing.assert_array_equal(ground, expected)


def test_a_green_screen_leaves_no_rim():
    rows, columns = np.ogrid[-100:100, -150:150]
    alpha = (255 * (70 - np.hypot(rows, columns)) / 12).clip(0, 255).astype(np.uint8)
    share, fur = alpha[..., None] / 255, np.array([200, 120, 90])
    photo = np.rint(share * fur + (1 - share) * np.array([20, 220, 60])).astype(np.uint8)
    rim = (alpha > 25) & (alpha < 255)
    assert np.abs(photo[rim] - fur).max() > 100
    assert np.abs(matting.estimate_foreground(photo, alpha)[rim, :3] - fur).max() < 5
