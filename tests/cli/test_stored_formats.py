"""What earlier releases stored must open whole."""

import json

import pytest
import torch
from safetensors.torch import save_file

from fastsod.models import load_model
from tests.runs import settings, weights

FORMAT_1_HEADER = """{"format": 1, "depth": "near-high", "model": {"architecture": "dmsf",
"backbone": "lcnet_035", "image_size": 64, "context_width": 96,
"decoder_widths": [16, 24, 32, 64, 96]}}"""
FORMAT_1_CONFIG = """{"data": ["both"], "out": "runs/a", "val": [], "depth_near": [],
"model": "dmsf-lite", "backbone": "lcnet_035", "pretrained": false, "image_size": 64, "steps": 2,
"minutes": null, "batch_size": 2, "learning_rate": 0.02, "seed": 5, "device": "cpu",
"precision": "fp32", "versions": {"fastsod": "0.1.0", "torch": "2.14.1"}}"""


@pytest.fixture
def old_run(rgb_run, scenes, tmp_path, monkeypatch):
    monkeypatch.chdir(scenes)
    (run := tmp_path / "old").mkdir()
    save_file(weights(rgb_run), run / "model.safetensors", {"fastsod": FORMAT_1_HEADER})
    (run / "config.json").write_text(FORMAT_1_CONFIG)
    return run


def test_format_1_weights(old_run, rgb_run):
    old, new, image = load_model(old_run), load_model(rgb_run), torch.rand(1, 3, 64, 64)
    assert old.config == new.config
    assert torch.equal(old(image).saliency[0], new(image).saliency[0])


def test_format_1_config(command, old_run, tmp_path):
    command("train", "--recipe", old_run / "config.json", "--out", tmp_path / "again")
    stored, repeated = json.loads(FORMAT_1_CONFIG), settings(tmp_path / "again")
    assert all(repeated[key] == stored[key] for key in stored.keys() - {"out", "versions"})
    command("train", "--resume", "--out", old_run, fails="start a new run from it with --init")
