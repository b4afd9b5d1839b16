import csv
import json
import shutil

import numpy as np
import pytest
from PIL import Image

import fastsod
from tests.datasets import score_folder
from tests.pictures import picture, pixels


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
    folders = ("--pred", tmp_path / "pred", "--gt", tmp_path / "gt")
    scores, output = scored(*folders, "--depth-near=dark")
    assert "alignment scale-shift" in output
    assert scores["rel"] == pytest.approx((0 + 0.2 / 0.6 + 0.2) / 3)  # fitted: 0.2, 0.8, 0.8


def test_a_checkpoint_scores_as_its_maps_and_correlates_with_s(
    command, scored, unseen, rgb_run, tmp_path
):
    data, predictor = unseen, fastsod.Predictor(rgb_run)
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


def test_the_scores_do_not_depend_on_the_truths_polarity(command, scored, unseen, tmp_path):
    dark, estimates = shutil.copytree(unseen, tmp_path / "dark"), tmp_path / "estimates"
    estimates.mkdir()
    for path in (dark / "depth").iterdir():
        np.save(estimates / path.stem, np.roll(pixels(path), 9, axis=1) * 1.0)
        picture(~pixels(path)).save(path)
    first, second = (scored("--pred", estimates, "--gt", data)[0] for data in (unseen, dark))
    assert first["rel"] == second["rel"] > 0
    for path in (dark / "depth").iterdir():
        picture(~pixels(path) * np.uint16(100), dtype=np.uint16).save(path)
    command("eval-depth", "--pred", estimates, "--gt", dark, fails="holds disparity")


def test_a_sensors_markers_are_not_ground_truth(scored, tmp_path):
    for name, corner in (("pred", 3000), ("gt", 65535)):
        (tmp_path / name).mkdir()
        picture([[1000, 3000], [3000, corner]], dtype=np.uint16).save(tmp_path / name / "a.png")
    assert scored("--pred", tmp_path / "pred", "--gt", tmp_path / "gt")[0]["rel"] == 0
