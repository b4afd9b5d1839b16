import json
import resource
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from fastsod.data.masks import MaskReader
from tests.datasets import score_folder
from tests.pictures import exif, picture, pixels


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
    assert output.split()[:4] == ["images", "MAE", "1", "0.0000"]
    assert "Maps resized to their ground truth: 1." in output
    assert (tmp_path / "maps/a.png").read_bytes() == before


def test_f_and_e_are_always_labelled(command, masks):
    lines = command("eval", "--pred", masks, "--gt", masks, "--scores=all").splitlines()
    rules = {line.split()[0] for line in lines if {"F", "E"} & set(line.split())}
    assert rules == {"max", "mean", "adaptive", "binary", "pooled", "weighted", "boundary"}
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
    decoded, read = [], MaskReader.__call__
    monkeypatch.setattr(
        MaskReader, "__call__", lambda self, path: decoded.append(path) or read(self, path)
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
def test_a_checkpoint_scores_as_its_saved_maps(command, unseen, tmp_path, request, model):
    run, data = request.getfixturevalue(model), unseen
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


def test_class_numbers_score_as_the_masks_that_they_stand_for(command, scenes, masks):
    for path in masks.iterdir():
        picture(pixels(path) // 127).save(path)
    maps = scenes / "both/depth"
    assert score_folder(maps, masks) == score_folder(maps, scenes / "both/masks")
    assert "class numbers" in command("eval", "--pred", maps, "--gt", masks)


@pytest.mark.parametrize(
    ("truth", "maps"), [("NJU2K", "NJUD"), ("DES", "RGBD135"), ("STERE", "stereo")]
)
def test_a_benchmarks_other_name_is_the_same_dataset(command, masks, tmp_path, truth, maps):
    for folder in (f"gt/{truth}", "gt/SIP", f"ours/{maps}"):
        shutil.copytree(masks, tmp_path / folder)
    output = command("eval", "--pred", tmp_path / "ours", "--gt", tmp_path / "gt")
    assert output.splitlines()[1].split()[:2] == ["10", "1.0000"]


def test_each_split_gets_a_table_under_its_name(command, scenes, masks, tmp_path):
    for name, text in (("a.txt", "0001\n0002"), ("b.txt", "0003")):
        (tmp_path / name).write_text(text)
    lists = [f"--split={tmp_path / name}" for name in ("a.txt", "b.txt")]
    command("eval", "--pred", masks, "--gt", scenes / "both", *lists, "--json", tmp_path / "s.json")
    tables = json.loads((tmp_path / "s.json").read_text())
    counts = {name: table["scores"]["masks"]["count"] for name, table in tables.items()}
    assert counts == {"both (a.txt)": 2, "both (b.txt)": 1}
    command(
        "predict", masks, *lists, "--out", tmp_path / "out", fails="give --split once", status=2
    )


def test_what_is_not_scored_is_named(command, scenes, masks, tmp_path):
    data = shutil.copytree(scenes / "masks", tmp_path / "data")
    shutil.copy(masks / "0000.png", masks / "spare.png")
    shutil.copy(masks / "0000.png", data / "images/unlabelled.png")
    output = command("eval", "--pred", masks, "--gt", data)
    assert all(name in output for name in ("spare.png", "unlabelled.png"))


def test_a_map_on_its_side_is_refused_unless_all_have_one_size(command, tmp_path):
    for name, sizes in (
        ("masks", [(40, 30), (30, 40)]),
        ("one", [(32, 20)] * 2),
        ("two", [(32, 20), (16, 10)]),
    ):
        (tmp_path / name).mkdir()
        for index, size in enumerate(sizes):
            Image.new("L", size, 255).save(tmp_path / name / f"{index}.png")
    assert "ground truth: 2." in command(
        "eval", "--pred", tmp_path / "one", "--gt", tmp_path / "masks"
    )
    command("eval", "--pred", tmp_path / "two", "--gt", tmp_path / "masks", fails="rotate one")


def test_masks_of_half_turned_photos_need_an_option(command, scenes, masks, tmp_path):
    data = shutil.copytree(scenes / "masks", tmp_path / "data")
    for role, tag in (("images", 3), ("masks", 1)):
        Image.open(path := data / role / "0004.png").rotate(180).save(path, exif=exif(tag))
    command("eval", "--pred", masks, "--gt", data, fails="--label-orientation")
    output = command(
        "eval", "--pred", masks, "--gt", data, "--label-orientation=stored", "--scores=mae"
    )
    assert output.split() == ["images", "MAE", "10", "0.0000"]


def test_weights_that_saw_the_images_are_marked(command, rgb_run, scenes, unseen, tmp_path):
    data = shutil.copytree(unseen, tmp_path / "data")
    (data / "images/0002.png").unlink()
    Image.open(scenes / "both/images/0007.png").resize((99, 99)).save(data / "images/0002.jpg")
    reports = [
        f"--{kind}={tmp_path / kind}" for kind in ("json", "csv", "markdown", "latex", "html")
    ]
    output = command(
        "eval", f"--weights=ours={rgb_run}", "--weights=bundled", "--gt", data, *reports
    )
    assert "† ours was trained on 1 of these images" in output
    for text in (output, *((tmp_path / kind).read_text() for kind in ("markdown", "html"))):
        assert "ours†" in text
        assert "bundled†" not in text
    (row,) = (
        line for line in (tmp_path / "latex").read_text().splitlines() if line.startswith("ours")
    )
    assert row.count(r"$^\dagger$") == 9
    assert "trained_on" in (tmp_path / "csv").read_text()
    assert json.loads((tmp_path / "json").read_text())["data"]["scores"]["ours"]["trained_on"] == 1
    assert "†" in command("eval-depth", "--weights", rgb_run, "--gt", data)


def test_a_report_never_replaces_an_input(command, scenes, rgb_run, masks, tmp_path):
    data = shutil.copytree(scenes / "masks", tmp_path / "data")
    for name in ("train.txt", "test.txt"):
        (data / name).write_text("0001")
    (tmp_path / "list.md").symlink_to(data / "test.txt")
    (tmp_path / "mask.md").symlink_to(data / "masks/0001.png")
    links = (tmp_path / "list.md", tmp_path / "mask.md")
    for path in (data / "test.txt", data / "train.txt", rgb_run / "config.json", *links):
        before = path.read_bytes()
        command("eval", "--weights", rgb_run, "--gt", data, "--markdown", path, fails="an input")
        assert path.read_bytes() == before


def test_a_full_disk_leaves_the_old_reports_whole(masks, tmp_path):
    (out := tmp_path / "out").mkdir()
    old = {out / "a.json": "old", out / "a.csv": "older"}
    for path, text in old.items():
        path.write_text(text)
    arguments = ["--pred", masks, "--gt", masks, "--json=a.json", "--per-image=a.csv"]
    result = subprocess.run(
        [sys.executable, "-m", "fastsod", "eval", *arguments],
        cwd=out,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (600, -1)),
    )
    assert (result.returncode, "a.csv" in result.stderr) == (1, True)
    assert {path: path.read_text() for path in out.iterdir()} == old


def test_a_report_may_go_through_a_link_or_to_standard_output(command, masks, tmp_path):
    (tmp_path / "link.json").symlink_to("real.json")
    command("eval", "--pred", masks, "--gt", masks, "--json", tmp_path / "link.json")
    assert json.loads((tmp_path / "real.json").read_text())["count"] == 10
    arguments = ["-m", "fastsod", "eval", "--pred", masks, "--gt", masks, "--csv=/dev/stdout"]
    assert b"dataset,method" in subprocess.check_output([sys.executable, *arguments])
