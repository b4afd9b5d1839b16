import json

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from fastsod.models.own import OwnNetwork
from fastsod.testing.profile import multiply_adds

NETWORK = """
from torch import nn
def make():
    return nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 1, 1))
"""


def test_a_network_of_ones_own_is_counted_and_timed(command, tmp_path):
    (tmp_path / "net.py").write_text(NETWORK)
    options = ["profile", f"--model={tmp_path}/net.py:make", "--image-size=64", "--seconds=0"]
    said = command(*options, "--device=cpu", "--json", tmp_path / "a.json")
    figures = json.loads((tmp_path / "a.json").read_text())
    assert figures["parameters"] == 8 * 27 + 8 + 8 + 1
    assert figures["macs"] == 64 * 64 * (8 * 27 + 8)
    assert min(figures[way]["images_per_second"] for way in ("pytorch", "predictor")) > 0
    assert figures["hardware"] in said
    assert figures["method"] in said
    command(*options, "--json", tmp_path / "net.py", fails="not an earlier profile")


def test_fused_attention_is_counted():
    class Attending(nn.Conv2d):
        def forward(self, image):
            tokens = image.flatten(2).mT[:, None].contiguous()
            mixed = F.scaled_dot_product_attention(tokens, tokens, tokens)
            return super().forward(mixed[:, 0].mT.reshape(image.shape))

    with torch.no_grad():
        assert multiply_adds(OwnNetwork(Attending(3, 1, 1), 64)) == 2 * 3 * 4096**2 + 3 * 4096


@pytest.mark.parametrize("options", [["--weights=bundled"], ["--model=wgi-lite"]], ids=str)
def test_ours_are_profiled_by_name(command, options):
    assert "GMACs" in command(
        "profile", *options, "--image-size=64", "--seconds=0", "--batch-size=2"
    )
