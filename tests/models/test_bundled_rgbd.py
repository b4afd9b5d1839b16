import numpy as np
import pytest
from PIL import Image

import fastsod
from fastsod.evaluation import Selection, evaluate
from fastsod.models import load_model
from fastsod.models.presets import preset_config
from fastsod.support.weight_paths import SHIPPED_PLANS, SHIPPED_WEIGHTS
from tests.real_data import real_data
from tests.runs import SMALL

NAME = "bundled-rgbd"


def test_it_is_a_small_wgi_lite_that_states_its_terms():
    model = load_model(NAME)
    assert SHIPPED_WEIGHTS[NAME].stat().st_size + SHIPPED_PLANS[NAME].stat().st_size <= 15_000_000
    assert model.config == preset_config("wgi-lite", None, model.config.image_size)
    assert "non-commercial" in model.provenance.terms[0]


def test_predict_takes_it_for_depth_maps_and_it_reads_them(command, tmp_path):
    photo = pytest.importorskip("skimage.data").astronaut()
    depth = np.tile(np.linspace(0, 90, 512, dtype=np.uint8)[:, None], (1, 512))
    depth[30:, 20:370] = 220
    for name, pixels in {"photo": photo, "depth": depth}.items():
        Image.fromarray(pixels).save(tmp_path / f"{name}.png")
    options = ["--depth", tmp_path / "depth.png", "--depth-near=bright"]
    command("predict", tmp_path / "photo.png", *options, "--out", tmp_path / "map.png")
    saved = np.asarray(Image.open(tmp_path / "map.png"))
    face, suit, wall = saved[90:140, 200:250], saved[260:330, 130:250], saved[:25, 300:350]
    assert min(face.mean(), suit.mean()) > 200
    assert wall.mean() < 10
    predictor = fastsod.Predictor(NAME, depth_near="bright")
    np.testing.assert_allclose(saved, 255 * predictor(photo, depth), atol=1)
    assert np.abs(saved - 255 * predictor(photo, 255 - depth)).max() > 50


def test_weights_that_read_no_depth_point_to_it():
    with pytest.raises(fastsod.InputError, match=NAME):
        fastsod.Predictor()(np.zeros((8, 8, 3), np.uint8), np.ones((8, 8), np.uint16))


def test_fine_tuning_starts_from_it(command, scenes, tmp_path):
    command("train", *SMALL, "--init", NAME, "--data", scenes / "both", "--out", tmp_path)
    after, before = (load_model(path).attention.reduce.weight for path in (tmp_path, NAME))
    assert 0 < (after - before).norm() < before.norm() / 10


def test_its_score_holds_at_the_default_precision():
    tables = evaluate(Selection([real_data("rgbd")], weights=[NAME]))
    scores = [table.scores[NAME] for table in tables]
    s = np.average([item["s"] for item in scores], weights=[item["count"] for item in scores])
    assert s >= 0.845
