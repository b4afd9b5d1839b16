import json
import shutil

import numpy as np
import pytest
from PIL import Image

import fastsod
from tests.datasets import score_folder


@pytest.fixture
def photos(scenes, tmp_path):
    (folder := tmp_path / "photos").mkdir()
    scene = Image.open(scenes / "both/images/0000.png")
    scene.resize((150, 70)).save(folder / "wide one.v2.JPG")
    scene.resize((31, 90)).save(folder / "tall.png")
    return folder


def test_maps_have_their_photos_size_and_match_the_predictor(command, rgb_run, photos, tmp_path):
    command(
        "predict", photos, "--weights", rgb_run / "model.safetensors", "--out", tmp_path / "maps"
    )
    predictor = fastsod.Predictor(rgb_run)
    for photo in photos.iterdir():
        saliency, image = predictor(photo), Image.open(photo)
        assert (saliency.dtype, saliency.shape) == (np.float32, image.size[::-1])
        saved = np.asarray(Image.open(tmp_path / "maps" / f"{photo.stem}.png"))
        np.testing.assert_allclose(saved, 255 * saliency, atol=1)
        for other_form in (str(photo), image, np.asarray(image), np.asarray(image.convert("RGBA"))):
            np.testing.assert_array_equal(predictor(other_form), saliency)


def test_rgbd_maps_score_as_the_trainers_validation_did(command, rgbd_run, scenes, tmp_path):
    data = scenes / "both"
    output = command(
        "predict",
        data / "images",
        "--depth",
        data / "depth",
        "--weights",
        rgbd_run,
        "--out",
        tmp_path,
    )
    assert "near is bright" in output
    expected = json.loads((rgbd_run / "scores.json").read_text())[str(data)]
    assert score_folder(tmp_path, data / "masks") == pytest.approx(expected)


def test_depth_polarity_is_honoured_and_never_guessed_from_one_map(rgbd_run, scenes):
    photo, depth = (
        scenes / "both/images/0000.png",
        np.asarray(Image.open(scenes / "both/depth/0000.png")),
    )
    bright, dark = (fastsod.Predictor(rgbd_run, depth_near=near) for near in ("bright", "dark"))
    np.testing.assert_array_equal(
        bright.prepare(photo, depth).depth, dark.prepare(photo, 255 - depth).depth
    )
    assert not np.array_equal(bright.prepare(photo, depth).depth, dark.prepare(photo, depth).depth)
    with pytest.raises(fastsod.InputError, match="depth_near="):
        fastsod.Predictor(rgbd_run)(photo, depth)


def test_dmsf_estimates_depth(rgb_run, photos):
    depth = fastsod.Predictor(rgb_run).estimate_depth(photos / "tall.png")
    assert (depth.shape, depth.min(), depth.max()) == ((90, 31), 0, 1)


def test_depth_must_suit_the_model(command, rgb_run, rgbd_run, photos, tmp_path):
    command("predict", photos, "--weights", rgbd_run, "--out", tmp_path, fails="pass --depth")
    arguments = ("--weights", rgb_run, "--depth", photos, "--out", tmp_path)
    command("predict", photos, *arguments, fails="leave out --depth")


def test_only_earlier_maps_are_ever_replaced(command, rgb_run, photos, tmp_path):
    for _ in range(2):
        command("predict", photos, "--weights", rgb_run, "--out", tmp_path / "maps")
    shutil.copytree(photos, tmp_path / "masks")
    for source, out in ((photos, photos), (photos, tmp_path / "masks"), (tmp_path / "maps",) * 2):
        before = {path: path.read_bytes() for path in out.iterdir()}
        command("predict", source, "--weights", rgb_run, "--out", out, fails="would overwrite")
        assert {path: path.read_bytes() for path in out.iterdir()} == before


def test_two_photos_of_one_name_are_refused(command, rgb_run, photos, tmp_path):
    shutil.copy(photos / "tall.png", photos / "tall.jpg")
    command("predict", photos, "--weights", rgb_run, "--out", tmp_path, fails="would both become")


def test_a_bad_file_is_named_and_the_rest_are_finished(command, rgb_run, photos, tmp_path):
    (photos / "broken.jpg").write_text("not a picture")
    command("predict", photos, "--weights", rgb_run, "--out", tmp_path / "maps", fails="broken.jpg")
    assert {path.name for path in (tmp_path / "maps").iterdir()} == {"tall.png", "wide one.v2.png"}


@pytest.mark.parametrize("image", [np.zeros((8, 8, 3)), np.zeros((3, 8, 8), np.uint8), 5])
def test_the_predictor_refuses_what_is_not_a_picture(rgb_run, image):
    with pytest.raises(fastsod.InputError, match="must be"):
        fastsod.Predictor(rgb_run)(image)
