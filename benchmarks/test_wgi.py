import pytest
import torch

from fastsod.nn import WGIFusion
from fastsod.ops import wgi_fusion

LEVELS = [(64, 256), (128, 128), (256, 64), (512, 32), (512, 16)]  # channels and side


def level_arguments(batch, channels, side, device):
    maps = torch.randn(3, batch, side, side, channels, device=device).permute(0, 1, 4, 2, 3)
    weights = WGIFusion(channels).to(device).parameters()
    return [tensor.detach() for tensor in (*maps, *weights)]


@pytest.mark.parametrize("batch", [1, 2])
def test_wgi(measure_autograd, device, batch):
    calls = [level_arguments(batch, *level, device) for level in LEVELS]
    tolerance = 1e-4 if device == "cpu" else 1e-2  # A GPU's convolutions default to TF32.
    measure_autograd(f"WGI, five levels of 256², batch {batch}", wgi_fusion, calls, tolerance)
