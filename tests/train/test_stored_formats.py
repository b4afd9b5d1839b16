"""What earlier releases stored must open whole."""

import json
import shutil

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import save_file

from fastsod.models import load_model
from tests.runs import settings, weights

FORMAT_2_FINGERPRINT = "56f401dcfc7438e4a798a04bf5f40f09ffebe204ff9841a793892475ad755ffe"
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


def test_a_format_2_run_that_validated_on_its_training_images_resumes(command, rgbd_run, tmp_path):
    run = shutil.copytree(rgbd_run, tmp_path / "run")
    newer = ("allow_overlap", "val_share", "mask_encoding", "label_orientation", "terms")
    stored = {key: value for key, value in settings(run).items() if key not in newer}
    (run / "config.json").write_text(json.dumps(stored | {"format": 2}))
    with safe_open(run / "last.safetensors", "pt") as file:
        header = json.loads(file.metadata()["fastsod"])
    del header["provenance"]
    header["training"]["data"] = FORMAT_2_FINGERPRINT
    save_file(weights(run, "last"), run / "last.safetensors", {"fastsod": json.dumps(header)})
    assert "from step 3" in command("train", "--resume", "--steps=4", "--out", run)
