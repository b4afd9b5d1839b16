import shutil

import numpy as np
import pytest
from PIL import Image

from fastsod.data.demo import write_scenes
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
