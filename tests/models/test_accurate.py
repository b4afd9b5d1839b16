"""The shipped `accurate` weights. Opening them fetches DINOv2 from huggingface.co, once."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import fastsod
from fastsod.evaluation import Selection, evaluate
from fastsod.inference import stored_plans
from fastsod.models import published
from fastsod.models.presets import preset_config
from fastsod.models.weights import read_header
from fastsod.recipes import read_recipe
from fastsod.support.weight_paths import SHIPPED_WEIGHTS, weight_file
from tests.real_data import real_data


@pytest.fixture(scope="module")
def encoder():
    header = read_header("accurate")
    try:
        published.download(header.config.backbone, header.published)
    except fastsod.InputError as error:
        if "could not be fetched" not in str(error):
            raise
        pytest.skip(str(error))


def test_it_is_a_small_file_that_pins_its_encoder_and_states_its_terms():
    header, recipe = read_header("accurate"), read_recipe("dmsf-vit")
    assert weight_file("accurate").stat().st_size <= 10_000_000
    assert header.published.startswith("sha256:")
    assert header.config.image_size == preset_config(recipe["model"]).image_size
    assert header.config.adapter_rank == recipe["adapter_rank"]
    assert "non-commercial" in header.provenance.terms[0]


@pytest.mark.parametrize("name", SHIPPED_WEIGHTS)
def test_only_weights_take_the_place_of_a_shipped_name(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).mkdir()
    assert weight_file(name) == SHIPPED_WEIGHTS[name]
    own = shutil.copy(SHIPPED_WEIGHTS[name], tmp_path / name / "model.safetensors")
    assert weight_file(name).resolve() == own.resolve()


@pytest.mark.usefixtures("encoder")
def test_it_finds_the_subject_of_a_photo(command, tmp_path):
    Image.fromarray(pytest.importorskip("skimage.data").astronaut()).save(tmp_path / "photo.jpg")
    command("predict", tmp_path / "photo.jpg", "--weights=accurate", "--out", tmp_path / "maps")
    saliency = np.asarray(Image.open(tmp_path / "maps/photo.png"))
    face, suit, wall = saliency[90:140, 200:250], saliency[260:330, 130:250], saliency[:60, 300:350]
    assert min(face.mean(), suit.mean()) > 240
    assert wall.mean() < 5


@pytest.mark.usefixtures("encoder")
def test_its_score_holds_at_the_default_precision():
    (table,) = evaluate(Selection([real_data("ecssd/val")], weights=["accurate"]))
    assert table.scores["accurate"]["s"] >= 0.93


@pytest.mark.usefixtures("encoder")
def test_its_plan_is_kept_and_later_runs_need_no_torch(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTSOD_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    np.save(tmp_path / "photo.npy", photo := pytest.importorskip("skimage.data").astronaut())
    first = fastsod.Predictor("accurate", "cpu")
    for parameter in first.model.parameters():
        parameter.detach().zero_()  # This must not reach the cache.
    expected = first(photo)
    assert np.ptp(expected) > 0.99
    script = """
import sys, numpy, fastsod
numpy.save("map.npy", fastsod.Predictor("accurate")(numpy.load("photo.npy")))
assert not {"torch", "timm"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "map.npy"), expected)

    blueprint, facts = stored_plans.read_plan("accurate")
    with monkeypatch.context() as patch:
        patch.setattr(stored_plans, "PACKAGE", tmp_path)  # as after an upgrade
        assert stored_plans.read_plan("accurate") is None
    (kept,) = (tmp_path / "cache").iterdir()
    kept.write_bytes(kept.read_bytes()[:-9])
    assert stored_plans.read_plan("accurate") is None
    monkeypatch.setenv("FASTSOD_CACHE", str(kept))  # a file, in which nothing can be written
    stored_plans.keep_plan("accurate", blueprint, facts)
    assert stored_plans.read_plan("accurate") is None
