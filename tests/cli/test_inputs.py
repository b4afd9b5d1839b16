"""One dataset saved cleanly and saved as people save them, through every command."""

import shutil

import numpy as np
import pytest
from PIL import Image

from tests.pictures import exif
from tests.runs import weight_bytes

AS_SHOWN = "--label-orientation=shown"  # The scenes are square, so their sizes do not show it.


def with_colour_palette(mask):
    indexed = Image.fromarray((np.asarray(mask) > 0).astype(np.uint8))
    indexed.putpalette([0, 0, 0, 128, 0, 0])
    return indexed


PHOTO_SAVERS = [
    lambda photo, path: photo.convert("RGBA").save(f"{path}_left.PNG"),
    lambda photo, path: photo.convert("CMYK").save(f"{path}_ori.tif"),
    lambda photo, path: photo.rotate(90, expand=True).save(f"{path}.png", exif=exif(6)),
    lambda photo, path: photo.save(f"{path}.bmp"),
]
MASK_SAVERS = [
    lambda mask, path: mask.convert("1").save(f"{path}_GT.png"),
    lambda mask, path: mask.point(lambda level: level // 255).save(f"{path}.png"),
    lambda mask, path: Image.fromarray(np.asarray(mask) * np.uint16(257)).save(f"{path}.png"),
    lambda mask, path: mask.convert("RGB").save(f"{path}.jpg", quality=95),
    lambda mask, path: mask.convert("LA").save(f"{path}_mask.png"),
    lambda mask, path: with_colour_palette(mask).save(f"{path}.png"),
    lambda mask, path: mask.point(lambda level: 129 if level else 128).save(f"{path}.png"),
]
DEPTH_SAVERS = [  # near dark
    lambda depth, path: Image.fromarray(~np.asarray(depth)).save(f"{path}_Depth.bmp"),
    lambda depth, path: Image.fromarray(~np.asarray(depth)).convert("RGB").save(f"{path}.png"),
    lambda depth, path: np.save(f"{path}_depth.npy", ~np.asarray(depth)),
]
FOLDERS = {
    "images": ("Imgs", PHOTO_SAVERS),
    "masks": ("GT", MASK_SAVERS),
    "depth": ("RDs", DEPTH_SAVERS),
}


@pytest.fixture(scope="module")
def messy(scenes, tmp_path_factory):
    root = tmp_path_factory.mktemp("as it comes")
    for clean, (name, savers) in FOLDERS.items():
        (root / name).mkdir()
        for index, path in enumerate(sorted((scenes / "both" / clean).iterdir())):
            savers[index % len(savers)](Image.open(path), root / name / f"{path.stem} é.v2")
        for litter in (".DS_Store", "._0000.png", "Thumbs.db", "notes.txt"):
            (root / name / litter).touch()
    (root / "__MACOSX").mkdir()
    return root


def pixels(folder):
    return np.stack([np.asarray(Image.open(path)) for path in sorted(folder.iterdir())])


def test_training_gives_the_same_weights(train_briefly, messy, rgbd_run, tmp_path):
    output = train_briefly(
        "--model=wgi",
        "--data",
        messy,
        "--val",
        messy,
        "--allow-overlap",
        AS_SHOWN,
        "--out",
        tmp_path,
    )
    assert "near is dark" in output
    assert weight_bytes(tmp_path) == weight_bytes(rgbd_run)


def test_prediction_gives_the_same_maps(command, scenes, messy, rgbd_run, tmp_path):
    for name, data in (("clean", scenes / "both"), ("messy", messy)):
        command("predict", data, AS_SHOWN, "--weights", rgbd_run, "--out", tmp_path / name)
    np.testing.assert_array_equal(pixels(tmp_path / "messy"), pixels(tmp_path / "clean"))


def test_scoring_gives_the_same_scores(command, scenes, messy, tmp_path):
    for path in (scenes / "both/depth").iterdir():  # Any grey map will do as a prediction.
        Image.open(path).convert("RGBA").save(tmp_path / f"{path.stem} é.v2.png")
    clean = command("eval", "--pred", scenes / "both/depth", "--gt", scenes / "both")
    output = command("eval", "--pred", tmp_path, "--gt", messy, AS_SHOWN)
    assert output.startswith(clean)
    assert "Masks with grey levels: 2." in output


def test_options_name_folders_whose_names_say_nothing(train_briefly, scenes, rgb_run, tmp_path):
    options = ["--data", tmp_path / "data", "--out", tmp_path / "run"]
    for role, old, new in (
        ("image", "images", "a"),
        ("mask", "masks", "b"),
        ("depth", "depth", "c"),
    ):
        shutil.copytree(scenes / "both" / old, tmp_path / "data" / new)
        options.append(f"--{role}-folder={new}")
    train_briefly(*options[:-1], "--depth-folder=d", fails="no dataset has a folder called d")
    train_briefly(*options)
    assert weight_bytes(tmp_path / "run") == weight_bytes(rgb_run)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(b""), "it is empty"),
        (lambda path: path.write_bytes(path.read_bytes()[:100]), "truncated"),
        (lambda path: path.write_bytes(b"P5 9000 9000 255 "), "80,000,000 pixels"),
        (lambda path: Image.new("RGB", (128, 128), "red").save(path), "colour-mapped"),
        (lambda path: path.unlink(), "for 0003.png"),
    ],
    ids=["empty", "truncated", "huge", "coloured", "missing"],
)
def test_a_bad_file_is_named_by_every_command(
    command, train_briefly, scenes, rgbd_run, tmp_path, spoil, message
):
    data = shutil.copytree(scenes / "both", tmp_path / "data")
    spoil(data / "depth/0003.png")
    outputs = [
        train_briefly("--data", data, "--out", tmp_path / "run", fails=message),
        command("predict", data, "--weights", rgbd_run, "--out", tmp_path / "maps", fails=message),
        command("eval", "--pred", data / "depth", "--gt", data, fails=message),
    ]
    assert all("0003.png" in output for output in outputs)
    assert not any((tmp_path / "run").iterdir())
