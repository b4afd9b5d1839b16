import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from fastsod.data import images
from tests.datasets import score_folder


@pytest.fixture
def masks(scenes, tmp_path):
    return shutil.copytree(scenes / "masks" / "masks", tmp_path / "masks")


def test_table_and_json(command, masks, tmp_path):
    Image.new("L", (8, 8)).save(masks / "empty.png")
    output = command(
        "eval", "--pred", masks, "--gt", masks, "--json", tmp_path / "new" / "scores.json"
    )
    scores = json.loads((tmp_path / "new" / "scores.json").read_text())
    assert set(scores) == {"mae", "s", "weighted_f", "count"} | {
        f"{rule}_{name}" for rule in ("max", "mean", "adp") for name in "fe"
    }
    assert [scores[name] for name in ("count", "mae", "s", "max_f")] == pytest.approx(
        [11, 0, 1, 10 / 11]
    )
    assert output.splitlines()[1].split()[:4] == ["11", "1.0000", "0.0000", "0.9091"]
    assert "Empty masks: 1." in output


def test_a_missing_prediction_is_named(command, scenes, masks):
    (masks / "0003.png").unlink()
    command(
        "eval",
        "--pred",
        masks,
        "--gt",
        scenes / "masks" / "masks",
        fails="no prediction for 0003.png",
    )


def test_scoring_does_not_import_torch(masks):
    arguments = ["-X", "importtime", "-m", "fastsod", "eval", "--pred", masks, "--gt", masks]
    result = subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, check=True
    )
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "numpy" in imported
    assert "torch" not in imported


def test_the_overlap_is_scored_on_request(command, scenes, masks):
    (masks / "0003.png").unlink()
    output = command("eval", "--pred", masks, "--gt", scenes / "masks", "--overlap")
    assert "Only 9 of 10 images" in output
    assert output.splitlines()[1].split()[:2] == ["9", "1.0000"]


def test_a_map_of_another_size_is_resized_in_memory(command, tmp_path):
    for name, width in (("maps", 4), ("masks", 5)):
        (tmp_path / name).mkdir()
        Image.fromarray(np.uint8([[255] * width] * 2 + [[0] * width] * 2)).save(
            tmp_path / name / "a.png"
        )
    before = (tmp_path / "maps/a.png").read_bytes()
    output = command(
        "eval", "--pred", tmp_path / "maps", "--gt", tmp_path / "masks", "--scores=mae"
    )
    assert output.split() == ["images", "MAE", "1", "0.0000"]
    assert (tmp_path / "maps/a.png").read_bytes() == before


def test_f_and_e_are_always_labelled(command, masks):
    lines = command("eval", "--pred", masks, "--gt", masks, "--scores=all").splitlines()
    rules = {line.split()[0] for line in lines if {"F", "E"} & set(line.split())}
    assert rules == {"max", "mean", "adaptive", "binary", "pooled", "weighted"}
    assert lines[1].split() == ["images", "10"]


@pytest.mark.parametrize(
    ("method", "truth"),
    [("{method}/{dataset}", "{dataset}"), ("{dataset}/{method}", "{dataset}/test/GT")],
)
def test_methods_by_datasets(command, scenes, tmp_path, monkeypatch, method, truth):
    sources = {"exact": scenes / "both/masks", "rough": scenes / "both/depth"}
    for dataset in ("DUT-RGBD", "NLPR"):
        shutil.copytree(sources["exact"], tmp_path / "gt" / truth.format(dataset=dataset))
    for name, dataset in (("exact", "dut_rgbd"), ("rough", "DUT-RGBD"), ("rough", "NLPR")):
        shutil.copytree(sources[name], tmp_path / "p" / method.format(method=name, dataset=dataset))
    shutil.copytree(sources["exact"], tmp_path / "p" / method.format(method="exact", dataset="SSD"))
    decoded, read = [], images.read_mask_and_kind
    monkeypatch.setattr(
        images, "read_mask_and_kind", lambda path: decoded.append(path) or read(path)
    )
    monkeypatch.chdir(tmp_path)
    output = command("eval", "--pred=p", "--gt=gt", "--json=scores.json")
    assert len(decoded) == len(set(decoded)) == 20
    assert all(text in output for text in ("*1.0000", "No maps from exact.", "SSD"))
    results = json.loads((tmp_path / "scores.json").read_text())
    rough = score_folder(sources["rough"], sources["exact"])
    assert results["NLPR"]["scores"] == {"rough": rough}
    (lead,) = results["DUT-RGBD"]["leads"]["s"]
    assert 0 < lead["low"] < lead["lead"] == pytest.approx(1 - rough["s"])


@pytest.mark.parametrize("model", ["rgb_run", "rgbd_run"])
def test_a_checkpoint_scores_as_its_saved_maps(command, scenes, tmp_path, request, model):
    run, data = request.getfixturevalue(model), scenes / "both"
    command("predict", data, "--weights", run, "--out", tmp_path / "maps")
    command("eval", "--weights", run, "--gt", data, "--json", tmp_path / "a.json")
    assert json.loads((tmp_path / "a.json").read_text()) == score_folder(tmp_path / "maps", data)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--gt=masks"], "give the maps to score"),
        (["--gt=masks", "--pred=masks", "--scores=s,fmax"], "there is no score 'fmax'"),
        (["--gt=masks", "--pred=masks", "--lead-of=ours"], "must be one of masks"),
        (["--gt=masks", "--pred=masks", "--csv=masks/0000.png"], "named like an input"),
        (["--gt=masks", "--pred=masks", "--curves=masks"], "holds other pictures"),
        (["--gt=masks", "--pred=masks", "--csv=a", "--json=a"], "another output"),
        (["--gt=a=masks", "--gt=b=masks", "--pred=masks"], "named after one of a, b"),
        (["--gt=masks", "--pred=nowhere"], "nowhere is not a folder"),
    ],
)
def test_a_mistake_gets_one_message(command, masks, monkeypatch, arguments, message):
    monkeypatch.chdir(masks.parent)
    command("eval", *arguments, fails=message)
