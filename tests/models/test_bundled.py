import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from fastsod.evaluation import Selection, evaluate
from fastsod.models import create_model, load_model, save_model
from fastsod.models.presets import preset_config
from fastsod.recipes import SHIPPED, read_recipe
from fastsod.support.weight_paths import BUNDLED_PATH, SHIPPED_PLANS, SHIPPED_WEIGHTS
from tests.real_data import real_data
from tests.runs import SMALL, log_rows


def test_it_is_a_small_file_of_the_recipes_preset():
    recipe, model = read_recipe("dmsf-sharp-finish"), load_model("bundled")
    assert BUNDLED_PATH.stat().st_size + SHIPPED_PLANS["bundled"].stat().st_size <= 10_000_000
    assert model.config == preset_config(recipe["model"], None, recipe["image_size"])
    assert not model.untrained_outputs
    assert not any("bundled" in str(read_recipe(name)) for name in SHIPPED)


def test_a_photo_needs_no_weights_no_network_and_no_timm(tmp_path):
    Image.fromarray(pytest.importorskip("skimage.data").astronaut()).save(tmp_path / "photo.jpg")
    arguments = ["predict", "photo.jpg", "--out=maps"]
    command = [sys.executable, "-X", "importtime", "-m", "fastsod", *arguments]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert not {"timm", "huggingface_hub", "torch._dynamo"} & imported
    saliency = np.asarray(Image.open(tmp_path / "maps/photo.png"))
    face, suit, wall = saliency[90:140, 200:250], saliency[260:330, 130:250], saliency[:60, 300:350]
    assert min(face.mean(), suit.mean()) > 200
    assert wall.mean() < 10


@pytest.mark.parametrize(("name", "least"), [("ecssd/val", 0.91), ("sod", 0.79)])
def test_its_scores_hold_at_the_default_precision(name, least):
    def s_at(precision):
        (table,) = evaluate(Selection([real_data(name)], weights=["bundled"], precision=precision))
        return table.scores["bundled"]["s"]

    default, exact = s_at("auto"), s_at("fp32")
    assert default >= least
    assert default == pytest.approx(exact, abs=0.001)


def test_fine_tuning_starts_from_it(command, scenes, tmp_path):
    command("train", *SMALL, "--init=bundled", "--data", scenes / "both", "--out", tmp_path)
    tuned, bundled = (load_model(path) for path in (tmp_path, "bundled"))
    assert tuned.config == replace(bundled.config, image_size=64)
    after, before = (model.saliency_fusion.conv.weight for model in (tuned, bundled))
    assert 0 < (after - before).norm() < before.norm() / 10


def test_a_run_from_other_bundled_weights_resumes(command, scenes, tmp_path, monkeypatch):
    earlier, run = tmp_path / "earlier.safetensors", tmp_path / "run"
    save_model(create_model("dmsf-lite", pretrained_backbone=False), earlier)
    words = ("train", *SMALL, "--init=bundled", "--data", scenes / "both", "--out", run)
    with monkeypatch.context() as patch:
        patch.setitem(SHIPPED_WEIGHTS, "bundled", earlier)
        command(*words)
    command(*words, "--resume", "--steps=4")
    assert len(log_rows(run)) == 4
    assert load_model(run).config == preset_config("dmsf-lite", None, 64)
