import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import fastsod
from fastsod.inference.renderings import TINT
from tests.datasets import score_folder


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


def test_subfolders_are_kept_and_results_are_not_read_back(command, rgb_run, photos):
    shutil.copytree(photos, photos / "trip")
    (photos / "trip/loop").symlink_to(photos)
    for _ in range(2):
        command("predict", photos, "--weights", rgb_run, "--out", photos / "maps")
    written = {str(path.relative_to(photos / "maps")) for path in (photos / "maps").rglob("*.png")}
    assert written == {
        f"{at}{name}.png" for at in ("", "trip/") for name in ("tall", "wide one.v2")
    }


def test_every_kind_of_result(command, rgb_run, rgbd_run, photos, tmp_path):
    kinds = ("map", "mask", "cutout", "overlay", "depth")
    command(
        "predict",
        photos,
        "--weights",
        rgb_run,
        "--out",
        tmp_path,
        *(f"--save={kind}" for kind in kinds),
    )
    levels, mask, cut, overlay, depth = (
        np.asarray(Image.open(tmp_path / kind / "tall.png")) for kind in kinds
    )
    photo, predictor = np.asarray(Image.open(photos / "tall.png")), fastsod.Predictor(rgb_run)
    np.testing.assert_array_equal(mask, 255 * (levels > 128))
    is_sure = np.isin(cut[..., 3], (0, 255))
    np.testing.assert_array_equal(cut[is_sure, :3], (photo * (cut[..., 3:] > 0))[is_sure])
    np.testing.assert_allclose(cut[..., 3], predictor.cut_out(photo)[..., 3], atol=3)
    share = levels[..., None] / 510
    np.testing.assert_allclose(overlay, (1 - share) * photo + share * TINT, atol=1.5)
    np.testing.assert_allclose(depth, 255 * predictor.estimate_depth(photo), atol=3)
    options = ("--weights", rgbd_run, "--save=depth", "--out", tmp_path)
    command("predict", photos, *options, fails="only DMSF-Net")


def test_many_photos_get_the_maps_that_each_gets_alone(command, rgb_run, photos, tmp_path):
    threads = torch.get_num_threads()
    for index in range(8 * threads):
        Image.open(photos / "tall.png").rotate(7 * index).save(photos / f"{index}.png")
    (photos / "3.png").write_text("not a picture")
    command("predict", photos, "--weights", rgb_run, "--out", tmp_path / "maps", fails="3.png")
    assert torch.get_num_threads() == threads
    predictor = fastsod.Predictor(rgb_run)
    for name in (f"{index}.png" for index in range(8 * threads) if index != 3):
        saved = np.asarray(Image.open(tmp_path / "maps" / name))
        np.testing.assert_allclose(saved, 255 * predictor(photos / name), atol=1)
