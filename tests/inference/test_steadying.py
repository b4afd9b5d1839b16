import numpy as np
import pytest
from scipy import ndimage

from fastsod.inference.steadying import Steadier

data = pytest.importorskip("skimage.data")


@pytest.mark.parametrize("speed", [0, 2])
def test_steadying_halves_flicker_and_follows_motion(speed):
    random, steadier, scene = np.random.default_rng(0), Steadier(), data.astronaut()
    truth = ndimage.gaussian_filter(np.float32(np.hypot(*np.ogrid[-200:312, -200:312]) < 80), 2)
    errors = []
    for left in (np.arange(15) * speed).tolist():
        window = np.s_[100:356, left + 50 : left + 306]
        noise = ndimage.gaussian_filter(random.normal(0, 1, (256, 256)), 4).astype(np.float32)
        noisy = (truth[window] + noise).clip(0, 1)
        errors.append(
            [np.abs(item - truth[window]).std() for item in (noisy, steadier(noisy, scene[window]))]
        )
    before, after = np.mean(errors[5:], axis=0)
    assert after < before / 2
    blank = np.zeros((256, 256), np.float32)
    assert not steadier(blank, data.coffee()).any()  # Nothing outlives a change of scene.
