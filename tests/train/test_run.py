import json
import os
import subprocess
import sys

import pytest
import torch

from fastsod.train import objective
from tests.runs import BRIEF, log_rows


def test_the_demo_learns_to_segment_unseen_scenes(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert "from scratch" in command("train", "--data", "demo", "--out", "run")
    command("predict", "run/demo/test/images", "--weights", "run", "--out", "maps")
    command("eval", "--pred", "maps", "--gt", "run/demo/test/masks", "--json", "scores.json")
    scores = json.loads((tmp_path / "scores.json").read_text())
    assert scores["s"] >= 0.85
    assert json.loads((tmp_path / "run/scores.json").read_text()) == {
        "run/demo/test": pytest.approx(scores)
    }


@pytest.mark.parametrize(
    ("folders", "losses"),
    [
        (["masks"], {"saliency"}),
        (["depth"], {"ranking", "depth_l2"}),
        (["both"], {"saliency", "ranking", "depth_l2"}),
        (["masks", "depth"], {"saliency", "ranking", "depth_l2"}),
    ],
)
def test_each_kind_of_folder_gets_the_losses_that_it_allows(
    train_briefly, scenes, tmp_path, folders, losses
):
    train_briefly(*(f"--data={scenes / name}" for name in folders), "--out", tmp_path)
    applied = [{name for name, value in row.items() if value} for row in log_rows(tmp_path)]
    assert applied == [losses | {"step", "seconds"}] * 3


def test_the_seed_decides_the_weights(train_briefly, scenes, tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        train_briefly(
            "--data", scenes / "both", "--device=cpu", "--seed", seed, "--out", tmp_path / name
        )
    a, b, c = ((tmp_path / name / "model.safetensors").read_bytes() for name in "abc")
    assert a == b != c


def test_a_time_limit_ends_the_run(train_briefly, scenes, tmp_path):
    train_briefly("--data", scenes / "both", "--minutes", 1e-9, "--out", tmp_path)
    assert len(log_rows(tmp_path)) == 1


def test_an_existing_run_is_left_alone(train_briefly, scenes, rgb_run):
    before = (rgb_run / "model.safetensors").read_bytes()
    train_briefly("--data", scenes / "both", "--seed", 9, "--out", rgb_run, fails="already exists")
    assert (rgb_run / "model.safetensors").read_bytes() == before


def test_a_non_finite_loss_stops_the_run_before_it_is_saved(
    train_briefly, scenes, tmp_path, monkeypatch
):
    monkeypatch.setattr(objective, "saliency_loss", lambda logits, *_: logits[0].sum() * torch.nan)
    output = train_briefly(
        "--data", scenes / "masks", "--out", tmp_path, fails="not finite at step 1"
    )
    assert str(scenes / "masks" / "images") in output
    assert not (tmp_path / "model.safetensors").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--data", "nowhere"], "nowhere is not a folder"),
        (["--data", "masks", "--model", "wgi"], "wgi needs both masks and depth"),
        (["--data", "both", "--val", "depth"], "has no masks to score against"),
        (["--data", "both", "--steps", "0"], "steps must be positive"),
        (["--data", "both", "--device", "tpu"], "unknown device 'tpu'"),
        (["--data", "both", "--image-size", "8"], "image size must be 64 to"),
        (["--data", "masks", "--data", "depth", "--batch-size", "1"], "--batch-size of 2"),
        (["--data", "both", "--depth-near", "dark", "--depth-near", "dark"], "once for each"),
        (["--data", "demo", "--backbone", "resnet17"], "timm has no backbone"),
    ],
)
def test_a_mistake_gets_one_message_and_can_be_retried(
    train_briefly, scenes, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(scenes)
    train_briefly(*arguments, "--out", tmp_path, fails=message)
    assert not any(tmp_path.iterdir())


def test_the_module_is_the_same_command():
    usage = subprocess.check_output([sys.executable, "-m", "fastsod.train", "--help"], text=True)
    assert "--data DIR|demo" in usage


@pytest.mark.parametrize("backbone", ["mobileone_s0", "repvgg_a0", "dm_nfnet_f0"])
def test_backbones_with_strided_pointwise_layers_or_scalar_parameters(scenes, tmp_path, backbone):
    """In a process of its own, on the oneDNN kernels that corrupt the heap for such layers."""
    arguments = [f"--backbone={backbone}", "--precision=fp32", "--data", scenes / "masks"]
    command = [sys.executable, "-m", "fastsod.train", *BRIEF, *arguments, "--out", tmp_path]
    subprocess.run(
        command, check=True, timeout=600, env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    )
    assert len(log_rows(tmp_path)) == 3
