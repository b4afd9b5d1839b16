import pytest
import torch

from fastsod.ops import saliency_metrics
from tests.scenes import soft_scene


@pytest.mark.parametrize("weighted_f", [False, True])
def test_metrics(measure, device, weighted_f):
    scenes = [soft_scene(480, 640, seed) for seed in range(4)]
    preds, masks = (
        [torch.from_numpy(image).to(device) for image in side] for side in zip(*scenes, strict=True)
    )
    case = f"Metrics, four 640×480 maps, {'with' if weighted_f else 'without'} weighted F"
    measure(case, lambda: [saliency_metrics(preds, masks, weighted_f)], tolerance=1e-12)
