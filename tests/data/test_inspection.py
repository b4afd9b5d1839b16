import shutil

import numpy as np
import pytest
from PIL import Image

from fastsod.data.demo import write_scenes
from tests.pictures import picture, pixels
from tests.real_data import real_data


def test_the_report_and_the_sheet(command, scenes, tmp_path):
    output = command("inspect", scenes / "both", "--sheet", tmp_path / "sheet.png")
    facts = ["10 paired images", "128×128", "10 black and white", "10 8-bit", "near is bright"]
    assert all(fact in output for fact in [*facts, "No problems."])
    assert np.asarray(Image.open(tmp_path / "sheet.png")).std() > 20
    command("inspect", scenes / "both", "--sheet", tmp_path / "sheet.png", fails="must name a new")


def test_all_problems_come_at_once(command, tmp_path):
    for seed, part in enumerate(("train", "test")):
        write_scenes(tmp_path / part, 8, seed)
    train, test = tmp_path / "train", tmp_path / "test"
    (train / "masks/0000.png").unlink()
    (train / "images/0001.png").write_bytes(b"")
    (train / "masks/0002.png").write_bytes((train / "masks/0002.png").read_bytes()[:90])
    shutil.copy(train / "images/0003.png", train / "depth/0003.png")
    shutil.copy(train / "masks/0004.png", train / "masks/spare.png")
    (test / "depth/0005.png").write_bytes(b"P5 9000 9000 255 ")
    (test / "images/0006.png").unlink()
    Image.open(train / "images/0007.png").resize((200, 200)).save(test / "images/0006.jpg")
    problems = command("inspect", tmp_path, fails="Problems: 7").partition("Problems")[2]
    for named in (
        "no mask for 0000.png",
        "0001.png: it is empty",
        "masks/0002.png",
        "0003.png is in colour",
        "spare.png has no photo",
        "0005.png has more than 80,000,000 pixels",
        f"share a photo: {test / 'images/0006.jpg'} is {train / 'images/0007.png'}",
    ):
        assert named in problems


@pytest.mark.parametrize(("name", "count"), [("rgbd", 5), ("ecssd", 2)])
def test_real_datasets_as_they_lie(command, name, count):
    assert command("inspect", real_data(name)).count("paired images") == count


def spoil_all(folder, change):
    for path in folder.iterdir():
        picture(change(pixels(path))).save(path)


def test_labels_that_read_well_but_would_mislead_are_problems(command, train_briefly, tmp_path):
    write_scenes(data := tmp_path / "data", 20, seed=0)
    picture(~pixels(data / "depth/0003.png")).save(data / "depth/0003.png")
    picture(np.full((128, 128), 90)).save(data / "depth/0005.png")
    picture(pixels(data / "masks/0007.png") // 2).save(data / "masks/0007.png")
    Image.open(data / "masks/0009.png").resize((64, 64), Image.NEAREST).save(
        data / "masks/0009.png"
    )
    summary, _, problems = command("inspect", data, fails="Problems: 3").partition("Problems")
    assert f"1 maps resized to their photo: {data / 'masks/0009.png'}" in summary
    for named in (
        "0003.png looks inverted",
        "0005.png is constant",
        "0007.png has no level",
    ):
        assert named in problems
    shutil.rmtree(data / "masks")
    command("inspect", data, fails="0003.png looks inverted")


def test_a_dataset_of_empty_masks_is_refused(command, train_briefly, scenes, tmp_path):
    spoil_all(shutil.copytree(scenes / "masks", data := tmp_path / "data") / "masks", np.zeros_like)
    assert "0000.png" in command("inspect", data, fails="every mask of")
    train_briefly("--data", data, "--out", tmp_path / "run", fails="every mask of")


def test_class_numbers_and_disparity_are_announced(command, scenes, tmp_path):
    data = shutil.copytree(scenes / "both", tmp_path / "data")
    spoil_all(data / "masks", lambda mask: mask // 127)
    for path in (data / "depth").iterdir():
        picture(pixels(path) * np.uint16(100), dtype=np.uint16).save(path)
    output = command("inspect", data)
    assert all(fact in output for fact in ("salient unless 0", "; 0 empty", "read as disparity"))
