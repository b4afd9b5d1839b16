"""A user's network and loss, a teacher, and the settings for fine-tuning an encoder."""

import json
import math
import runpy
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import fastsod
from fastsod.data.shrinking import resize
from fastsod.models import load_model
from fastsod.models.encoders.mobilenet import MobileNetV3
from fastsod.train import train
from fastsod.train.config import TrainConfig
from fastsod.train.optimiser import create_optimiser, freeze_statistics, schedule
from fastsod.train.trainer import Trainer
from tests.runs import SMALL, launch, log_rows, settings, weight_bytes, weights

SOURCE = """
import random
from pathlib import Path
import torch
from torch import nn

Path(__file__).with_name("imported").touch()

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Conv2d(4, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.Dropout())
        self.head = nn.Conv2d(8, 1, 1)

    def forward(self, image, depth):
        gain = random.uniform(0.5, 1) if self.training else 1
        return self.head(self.encoder(gain * torch.cat([image, depth], 1)))

def squared(logits, mask):
    return (logits.sigmoid() - mask).square().mean()

def broken(logits, mask):
    return logits @ 3
"""


@pytest.fixture
def own(tmp_path, scenes):
    (tmp_path / "net.py").write_text(SOURCE)
    code = [f"--model={tmp_path}/net.py:Net", f"--loss={tmp_path}/net.py:squared"]
    return [*SMALL, *code, f"--data={scenes / 'both'}"]


@pytest.fixture
def batches(monkeypatch):
    seen = []

    def update(self, parts, names, update=Trainer.update):
        seen.extend(parts)
        return update(self, parts, names)

    monkeypatch.setattr(Trainer, "update", update)
    return seen


def test_own_code_resumes_exactly_and_objects_do_the_same(
    command, own, scenes, tmp_path, signal_after
):
    command("train", *own, "--out", tmp_path / "whole")
    names = runpy.run_path(tmp_path / "net.py")
    usual = {
        "device": "cpu",
        "image_size": 64,
        "batch_size": 2,
        "steps": 3,
        "data": scenes / "both",
    }
    train(tmp_path / "python", model=names["Net"], losses=[names["squared"]], **usual)
    torch.testing.assert_close(
        weights(tmp_path / "python"), weights(tmp_path / "whole"), rtol=0, atol=0
    )
    signal_after(1)
    command("train", *own, "--out", tmp_path / "cut", fails="Stopped and saved", status=143)
    command("train", "--resume", "--out", tmp_path / "cut")
    assert weight_bytes(tmp_path / "cut") == weight_bytes(tmp_path / "whole")


def test_own_code_trains_under_torchrun_and_its_weights_import_nothing(
    command, own, scenes, tmp_path
):
    launch("fastsod.train", *own, "--out", run := tmp_path / "run")
    (tmp_path / "imported").unlink()
    predict = ["predict", scenes / "both", "--weights", run, "--out", tmp_path / "maps"]
    command(*predict, fails="pass that network as --model")
    assert not (tmp_path / "imported").exists()
    assert "10 of 10" in command(*predict, f"--model={tmp_path}/net.py:Net")


def test_a_mistake_in_own_code_is_named_with_its_line(command, own, tmp_path):
    options = [f"--loss={tmp_path}/net.py:broken", "--out", tmp_path / "run"]
    command("train", *own, *options, fails=f"net.py, line {len(SOURCE.splitlines())}")


def test_a_teacher_labels_bare_photos(train_briefly, scenes, tmp_path, batches):
    (photos := tmp_path / "photos").mkdir()
    photo = shutil.copy(scenes / "both/images/0000.png", photos)
    still = ["--set=zoom=1", "--set=mirror=false", "--teacher=bundled", "--precision=fp32"]
    train_briefly("--data", photos, *still, "--out", tmp_path / "run")
    expected = resize(fastsod.Predictor(device="cpu", precision="fp32")(photo), 64, "bilinear")
    assert np.abs(batches[0].mask[0, 0].numpy() - expected).mean() < 0.01 < expected.mean()
    assert load_model(tmp_path / "run").provenance.terms == load_model("bundled").provenance.terms
    assert not (tmp_path / "run/teacher").exists()


def test_depth_dropout_lets_sets_without_depth_join(train_briefly, scenes, tmp_path, batches):
    options = [
        "--model=wgi-lite",
        "--backbone=mobilenetv3_large_100",
        "--data",
        scenes / "masks",
        "--out",
        tmp_path,
    ]
    train_briefly(*options, fails="with --depth-dropout it takes zeros")
    train_briefly(*options, "--depth-dropout=0.1", "--depth-noise=0.2")
    assert [float(batch.depth.max()) for batch in batches] == [0, 0, 0]


def test_epochs_are_passes_over_the_data(command, own, tmp_path):
    command(
        "train",
        *(word for word in own if "steps" not in word),
        "--epochs=1.4",
        "--out",
        tmp_path / "a",
    )
    assert len(log_rows(tmp_path / "a")) == settings(tmp_path / "a")["steps"] == 7


def test_only_adapters_learn_in_a_frozen_transformer(command, scenes, tmp_path):
    options = [*SMALL, "--no-pretrained", "--backbone=test_vit", "--data", scenes / "both"]
    for steps in (1, 3):
        adapters = ["--adapter-rank=2", "--frozen-stages=4", f"--steps={steps}"]
        command("train", *options, *adapters, "--out", tmp_path / str(steps))
    early, late = weights(tmp_path / "1"), weights(tmp_path / "3")
    moved = {
        key for key in late if "encoder.body" in key and not torch.equal(early[key], late[key])
    }
    assert {key.split(".")[3] for key in moved} == {"4", "5"}
    assert {key.split(".")[-1] for key in moved} == {"up", "down"}
    model, photo = load_model(tmp_path / "3"), np.uint8(255 * torch.rand(64, 64, 3))
    with fastsod.use_backend("reference"):
        expected = fastsod.Predictor(model, "cpu", "fp32")(photo)
    np.testing.assert_allclose(fastsod.Predictor(model, "cpu", "fp32")(photo), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "expected"), [("cosine", (1 + math.cos(math.pi / 4)) / 2), ("polynomial", 0.75**0.9)]
)
def test_schedules_and_layer_decay(name, expected):
    model = fastsod.create_model("dmsf-lite", pretrained_backbone=False)
    given = {"schedule": name, "warm_up": 0, "layer_decay": 0.5, "frozen_stages": 1}
    config = TrainConfig.of({"data": "x", "optimiser": "sgd", "learning_rate": 1, **given})
    optimiser = create_optimiser(model, config)
    assert schedule(optimiser, config, 0.25) == pytest.approx(expected)
    rates = {item: group["lr"] for group in optimiser.param_groups for item in group["params"]}
    stages = [
        rates.get(next(model.encoder.body.blocks[n].parameters()), 0) for n in (0, 1, 2, 4, 6)
    ]
    assert stages == pytest.approx([expected * share for share in (0, 0.125, 0.25, 0.5, 1)])


@pytest.mark.parametrize("name", ["dmsf-lite", "wgi-lite"])
def test_frozen_stages_keep_the_statistics_that_came_with_their_weights(name, monkeypatch):
    def with_statistics(self, *_):
        built(self, *_)
        self.body.bn1.running_mean.fill_(3)

    built = MobileNetV3.__init__
    monkeypatch.setattr(MobileNetV3, "__init__", with_statistics)
    model = fastsod.create_model(name, pretrained_backbone=False, image_size=64)
    freeze_statistics(model.train(), TrainConfig.of({"data": "x", "frozen_stages": 1}), 100)
    model(*model.example_inputs(2))
    assert all((encoder.body.bn1.running_mean == 3).all() for encoder in model.encoders())


def fine_tune(command, scenes, unseen, out, *options):
    said = command(
        *("train", "--init=bundled", "--device=cpu", "--image-size=128", "--batch-size=4"),
        *("--data", scenes, "--val", unseen, "--out", out, *options),
    )
    lines = (out / "validation.jsonl").read_text().splitlines()
    return said, [json.loads(line)["s"] for line in lines]


def test_fine_tuning_on_ten_scenes_helps_and_keeps_the_statistics(
    command, scenes, unseen, tmp_path
):
    said, (before, after) = fine_tune(command, scenes / "masks", unseen, tmp_path, "--steps=40")
    assert after > before
    assert f"S {before:.4f} → {after:.4f}" in said
    start = load_model("bundled")
    assert start.recipe["average"] == settings(tmp_path)["average"] > 0
    torch.testing.assert_close(list(load_model(tmp_path).buffers()), list(start.buffers()))


def test_the_start_stays_best_if_fine_tuning_harms(command, scenes, unseen, tmp_path):
    for mask in (shutil.copytree(scenes / "masks", tmp_path / "wrong") / "masks").iterdir():
        Image.open(mask).rotate(180).save(mask)
    options = ["--steps=6", "--learning-rate=0.05"]
    said, (before, after) = fine_tune(
        command, tmp_path / "wrong", unseen, run := tmp_path / "a", *options
    )
    assert after < before
    assert "No step scored above the start" in said
    torch.testing.assert_close(weights(run, "best"), load_model("bundled").state_dict())
