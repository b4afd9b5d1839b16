import csv
import json

import numpy as np
import pytest
from PIL import Image

import fastsod
from tests.datasets import score_folder


@pytest.fixture
def scored(command, tmp_path):
    def run(*arguments):
        output = command("eval-depth", *arguments, "--json", tmp_path / "scores.json")
        return json.loads((tmp_path / "scores.json").read_text()), output

    return run


def test_millimetres_against_metres(scored, tmp_path):
    for name in ("pred", "gt"):
        (tmp_path / name).mkdir()
    for name, truth in (("a", [[2000, 0], [4000, 1000]]), ("blank", [[0, 0], [0, 0]])):
        Image.fromarray(np.uint16(truth)).save(tmp_path / f"gt/{name}.png")
        np.save(tmp_path / f"pred/{name}.npy", [[3, 9], [6, 1.5]])
    folders = ("--pred", tmp_path / "pred", "--gt", tmp_path / "gt")
    scores, output = scored(*folders)
    assert (scores["rel"], scores["count"]) == (0.5, 1)
    assert "alignment none; metres" in output
    assert "no valid pixel: blank.png" in output
    assert scored(*folders, "--align=median")[0]["rel"] == pytest.approx(0)


def test_8_bit_truth_is_relative_and_keeps_its_white(scored, tmp_path):
    for name, levels in (("gt", [[0, 51, 153, 255]]), ("pred", [[99, 20, 10, 10]])):
        (tmp_path / name).mkdir()
        Image.fromarray(np.uint8(levels)).save(tmp_path / name / "a.png")
    scores, output = scored("--pred", tmp_path / "pred", "--gt", tmp_path / "gt")
    assert "alignment scale-shift" in output
    assert scores["rel"] == pytest.approx((0 + 0.2 / 0.6 + 0.2) / 3)  # fitted: 0.2, 0.8, 0.8


def test_a_checkpoint_scores_as_its_maps_and_correlates_with_s(
    command, scored, scenes, rgb_run, tmp_path
):
    data, predictor = scenes / "both", fastsod.Predictor(rgb_run)
    direct, output = scored("--weights", rgb_run, "--gt", data, "--per-image", tmp_path / "a.csv")
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text().splitlines()))
    s, delta3 = ([float(row[key]) for row in rows] for key in ("s", "delta3"))
    assert direct["r_delta3"] == pytest.approx(np.corrcoef(s, delta3)[0, 1])
    assert "r(S, δ3)" in output

    command("predict", data, "--weights", rgb_run, "--out", tmp_path / "maps")
    assert np.mean(s) == pytest.approx(score_folder(tmp_path / "maps", data)["s"])
    (folder := tmp_path / "estimates").mkdir()
    for photo in (data / "images").iterdir():
        np.save(folder / photo.stem, predictor.estimate_depth(photo))
    assert scored("--pred", folder, "--saliency", tmp_path / "maps", "--gt", data)[0] == direct


def test_a_network_without_a_depth_branch_is_refused(command, scenes, rgbd_run):
    command("eval-depth", "--weights", rgbd_run, "--gt", scenes / "both", fails="only DMSF-Net")
