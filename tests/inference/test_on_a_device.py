import numpy as np
import pytest
import torch

import fastsod
from fastsod.data.dataset import Reading, Sample
from fastsod.data.demo import write_scenes
from fastsod.data.shrinking import resize
from fastsod.inference import device_resizing
from fastsod.inference.batching import predict_samples
from fastsod.runtime.enlarging import enlarge
from tests.backends import needs_gpu


@pytest.mark.parametrize("resampling", ["bilinear", "area"])
@pytest.mark.parametrize("size", [(480, 640), (96, 96), (37, 1), (64, 64), (100, 48)], ids=str)
def test_photos_shrink_as_on_the_host(resampling, size):
    photo = np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)
    small = device_resizing.shrink(torch.from_numpy(photo), 64, resampling).numpy()
    assert np.abs(small - resize(photo, 64, resampling)).max() <= 1  # A half may round either way.


@pytest.mark.parametrize("size", [(480, 640), (5, 70)], ids=str)
def test_maps_grow_as_on_the_host(size):
    small = torch.rand(32, 32)
    large = device_resizing.enlarge(small, size)
    np.testing.assert_allclose(large, enlarge(small.numpy(), size), atol=1e-5)


@needs_gpu
@pytest.mark.parametrize("compiles", [None, False])
def test_a_gpu_predicts_what_the_cpu_does_and_keeps_maps_to_score(compiles, tmp_path):
    write_scenes(tmp_path, 6, seed=0)
    photos = sorted((tmp_path / "images").iterdir())
    on_cpu = fastsod.Predictor(device="cpu", precision="fp32")
    on_gpu = fastsod.Predictor(device="cuda", precision="fp32", compile=compiles)
    for photo in photos:
        assert np.abs(on_gpu(photo) - on_cpu(photo)).mean() < 2e-3
    assert bool(getattr(on_gpu.engine.run, "recordings", None)) == (compiles is None)
    samples = [Sample(photo, None, None, Reading()) for photo in photos]
    for photo, kept in zip(photos, predict_samples(on_gpu, samples), strict=True):
        assert kept.is_cuda
        assert np.abs(kept.cpu().numpy() - on_cpu(photo)).mean() < 2e-3
