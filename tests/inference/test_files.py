"""Every file that `predict` finds is used or named, and none of the user's is lost."""

import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

import fastsod
from fastsod.inference import renderings
from tests.pictures import (
    converted,
    exif,
    mistyped_exif,
    p3_profile,
    picture,
    pixels,
    save_heic,
    srgb_profile,
)

KINDS = ("map", "mask", "cutout", "overlay", "depth")


@pytest.fixture
def predict(command, rgb_run):
    return lambda *words, **expected: command("predict", "--weights", rgb_run, *words, **expected)


@pytest.fixture
def scene(scenes):
    return Image.open(scenes / "both/images/0000.png")


def written(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def contents(folder):
    return {name: (folder / name).read_bytes() for name in written(folder)}


@pytest.mark.parametrize("names", ["abcd", "aaaa"], ids=["own names", "a camera's names"])
def test_folders_are_a_dataset_only_if_they_pair(predict, scene, tmp_path, names):
    albums = ("Real estate", "Halloween masks", "Holiday", "Wedding")
    for album, name in zip(albums, names, strict=True):
        (tmp_path / "Pictures" / album).mkdir(parents=True)
        scene.save(tmp_path / "Pictures" / album / f"{name}.jpg")
    assert "4 of 4" in predict(tmp_path / "Pictures", "--out", tmp_path / "out")
    assert written(tmp_path / "out") == {f"{a}/{n}.png" for a, n in zip(albums, names, strict=True)}


def test_what_lies_in_and_beside_a_dataset_is_predicted_or_named(predict, scenes, photos, tmp_path):
    data = shutil.copytree(scenes / "masks", tmp_path / "data")
    for source, target in ((photos, "Holiday"), (photos, "images/more"), (data / "masks", "edges")):
        shutil.copytree(source, data / target)
    (data / "notes.txt").touch()
    output = predict(data, "--out", tmp_path / "out")
    assert all(text in output for text in ("14 of 14", "edges", "notes.txt"))
    assert {"0000.png", "Holiday/tall.png", "more/tall.png"} < written(tmp_path / "out")
    predict(data, "--overwrite", "--out", data / "masks", fails="would overwrite")


def test_two_datasets_get_folders_that_eval_finds(command, predict, scenes, unseen, tmp_path):
    a, b = (
        shutil.copytree(scenes / "masks", tmp_path / "A"),
        shutil.copytree(unseen, tmp_path / "B"),
    )
    predict(a, b, "--out", tmp_path / "X")
    assert written(tmp_path / "X") == {f"{name}/{n:04}.png" for name in "AB" for n in range(10)}
    output = command("eval", "--pred", tmp_path / "X", "--gt", a, "--gt", b)
    assert [line.split()[:2] for line in output.splitlines()].count(["X", "10"]) == 2


def test_every_picture_is_counted_and_the_unreadable_are_named(predict, scene, photos, tmp_path):
    save_heic(scene, photos / "phone.HEIC")
    scene.save(photos / "mistyped.jpg", exif=mistyped_exif(6))
    scene.save(photos / "raw.DNG", "tiff")
    scene.save(photos / "pages.tif", save_all=True, append_images=[scene])
    (photos / "gone.jpg").symlink_to("nowhere")
    (photos / "unmounted").symlink_to("nowhere")
    output = predict(photos, "--out", tmp_path / "out", fails="5 of 8")
    assert all(
        name in output.partition("Error")[2] for name in ("raw.DNG", "gone.jpg", "unmounted")
    )
    assert "beyond their first page" in output
    assert {"phone.png", "mistyped.png"} < written(tmp_path / "out")


@pytest.mark.parametrize("error", [MemoryError, ZeroDivisionError, KeyError, AssertionError])
def test_whatever_a_decoder_raises_the_others_are_finished(
    predict, photos, tmp_path, monkeypatch, error
):
    def load(_):
        raise error

    monkeypatch.setattr("PIL.JpegImagePlugin.JpegImageFile.load", load)
    assert "1 of 2" in predict(photos, "--out", tmp_path / "out", fails="wide one.v2.JPG")
    assert written(tmp_path / "out") == {"tall.png"}


def test_running_out_of_memory_on_a_result_spares_the_others(
    predict, photos, tmp_path, monkeypatch
):
    def render(prediction, style):
        return prediction.levels if len(prediction.levels) == 90 else np.empty(2**60, np.uint8)

    monkeypatch.setitem(renderings.RENDERINGS, "map", render)
    assert "1 of 2" in predict(photos, "--out", tmp_path / "out", fails="not enough memory for")


def test_colours_hidden_by_alpha_reach_no_output(command, scene, tmp_path):
    (folder := tmp_path / "photos").mkdir()
    alpha = np.full((128, 128), 255)
    alpha[40:90, 30:100] = 0
    for name, hidden in (("a", np.asarray(scene)), ("b", 7)):
        picture(*np.where(alpha[..., None], scene, hidden).transpose(2, 0, 1), alpha).save(
            folder / f"{name}.png"
        )
    command("predict", folder, *(f"--save={kind}" for kind in KINDS), "--out", tmp_path)
    for kind in KINDS:
        np.testing.assert_array_equal(*(pixels(tmp_path / kind / f"{name}.png") for name in "ab"))
    for kind in ("map", "mask", "cutout"):
        assert not pixels(tmp_path / kind / "a.png")[alpha == 0].any()
    np.testing.assert_array_equal(pixels(tmp_path / "overlay/a.png")[..., 3], alpha)
    assert not fastsod.Predictor().cut_out(pixels(folder / "a.png"))[alpha == 0].any()


@pytest.mark.parametrize("shade", [0, 128, 255])
@pytest.mark.parametrize("hidden", [0, 255])
def test_a_plain_bottle_on_a_clear_layer_stays_whole(shade, hidden):
    bottle = np.zeros((400, 300), bool)
    bottle[150:370, 100:200] = bottle[40:150, 135:165] = True
    cut = fastsod.Predictor().cut_out(picture(np.where(bottle, shade, hidden), bottle * 255))
    assert (cut[bottle] == (shade, shade, shade, 255)).all()
    assert not cut[~bottle].any()


@pytest.mark.parametrize("degrees", [0, 10])
def test_a_photo_in_a_clear_frame_still_loses_its_background(degrees):
    photo = Image.fromarray(pytest.importorskip("skimage.data").astronaut()).convert("RGBA")
    photo = photo.crop((-20, -20, 532, 532)).rotate(degrees)
    saliency = fastsod.Predictor()(photo)
    assert saliency[280:350, 150:270].mean() > 0.8  # the suit
    assert saliency[50:80, 340:380].mean() < 0.2  # the wall


def test_a_wide_gamut_photo_keeps_its_colours(command, scene, tmp_path):
    wide = converted(scene, srgb_profile(), p3 := p3_profile())
    wide.save(photo := tmp_path / "photo.png", icc_profile=p3)
    command("predict", photo, "--save=cutout", "--save=overlay", "--save=map", "--out", tmp_path)
    profiles = [
        Image.open(tmp_path / k / "photo.png").info.get("icc_profile")
        for k in ("cutout", "overlay", "map")
    ]
    assert profiles == [p3, p3, None]
    saved, returned = pixels(tmp_path / "cutout/photo.png"), fastsod.Predictor().cut_out(photo)
    kept = (saved[..., 3] == 255) & (returned[..., 3] == 255)
    assert kept.any()
    np.testing.assert_array_equal(saved[kept, :3], np.asarray(wide)[kept])
    in_srgb = np.asarray(converted(wide, p3, srgb_profile()))
    np.testing.assert_allclose(returned[kept, :3], in_srgb[kept], atol=1)


def edit_keeping_metadata(path):
    image, notes = Image.open(path), PngImagePlugin.PngInfo()
    for key, text in image.text.items():
        notes.add_text(key, text)
    image.putpixel((0, 0), 255 - image.getpixel((0, 0)))
    image.save(path, pnginfo=notes)


@pytest.mark.parametrize("difference", ["edited", "kind", "namesake", "same path"])
def test_only_an_unedited_result_of_the_same_kind_and_input_is_replaced(
    command, predict, scene, tmp_path, difference
):
    for day in ("day1", "day2"):
        (tmp_path / day).mkdir()
        scene.rotate(90 * (day == "day2")).save(tmp_path / day / "a.jpg")
    out, again = tmp_path / "out", [tmp_path / "day1"]
    command("predict", *again, "--out", out)
    first = contents(out)
    predict(*again, "--out", out)
    assert contents(out) != first
    if difference == "edited":
        edit_keeping_metadata(out / "a.png")
    elif difference == "same path":  # as when a second memory card is mounted in the first's place
        shutil.copy(tmp_path / "day2/a.jpg", tmp_path / "day1")
    else:
        again = [*again, "--save=cutout"] if difference == "kind" else [tmp_path / "day2"]
    before = contents(out)
    predict(*again, "--out", out, fails="--overwrite")
    assert contents(out) == before
    predict(*again, "--overwrite", "--out", out)
    assert contents(out) != before


def test_a_file_that_appears_during_the_run_is_kept(predict, photos, tmp_path, monkeypatch):
    def render(prediction, style):
        (tmp_path / "tall.png").write_text("mine")
        return prediction.levels

    monkeypatch.setitem(renderings.RENDERINGS, "map", render)
    predict(photos, "--out", tmp_path, fails="1 of 2")
    assert (tmp_path / "tall.png").read_text() == "mine"


def test_sigterm_leaves_no_partial_file(scene, tmp_path):
    scene.save(tmp_path / "a.gif", save_all=True, append_images=[scene.rotate(9)])
    script = f"""
import os
from fastsod.cli import main
from fastsod.inference.video_writing import VideoWriter
VideoWriter.finish = lambda _: os.kill(os.getpid(), {int(signal.SIGTERM)})
main(["predict", "a.gif", "--out=out"])
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 143
    assert not os.listdir(tmp_path / "out")  # noqa: PTH208


def test_earlier_results_are_not_taken_for_photos(predict, scene, photos):
    scene.save(photos / "moving.gif", save_all=True, append_images=[scene.rotate(9)])
    predict(photos, "--out", photos / "maps")
    output = predict(photos, "--save=cutout", "--out", photos / "cut")
    assert "being earlier results" in output
    assert written(photos / "cut") == {"tall.png", "wide one.v2.png", "moving.mov"}
    assert "3 of 3" in predict(photos / "cut", "--out", photos / "of cut-outs")


def test_depth_follows_a_half_turned_photo_as_the_option_says(rgbd_run, scene, scenes, tmp_path):
    depth = pixels(scenes / "both/depth/0000.png")
    scene.rotate(180).save(photo := tmp_path / "a.png", exif=exif(3))
    with pytest.raises(fastsod.InputError, match="label_orientation="):
        fastsod.Predictor(rgbd_run, depth_near="bright")(photo, depth)
    predictor = fastsod.Predictor(rgbd_run, depth_near="bright", label_orientation="stored")
    np.testing.assert_array_equal(
        predictor.prepare(photo, depth[::-1, ::-1]).depth, predictor.prepare(scene, depth).depth
    )


def test_weights_that_need_depth_name_the_video_that_they_skip(
    command, rgbd_run, scenes, scene, tmp_path
):
    data = shutil.copytree(scenes / "both", tmp_path / "data")
    scene.save(data / "images/moving.gif", save_all=True, append_images=[scene.rotate(9)])
    output = command(
        "predict", data, "--weights", rgbd_run, "--out", tmp_path / "out", fails="10 of 11"
    )
    assert "moving.gif has no depth" in output
