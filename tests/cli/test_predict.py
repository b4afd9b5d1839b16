import json
import shutil
from fractions import Fraction

import av
import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter

import fastsod
from fastsod.inference.matting import refine_edges
from fastsod.inference.renderings import TINT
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
    np.testing.assert_array_equal(cut[..., :3], photo * (cut[..., 3:] > 0))
    np.testing.assert_allclose(cut[..., 3], predictor.cut_out(photo)[..., 3], atol=3)
    share = levels[..., None] / 510
    np.testing.assert_allclose(overlay, (1 - share) * photo + share * TINT, atol=1.5)
    np.testing.assert_allclose(depth, 255 * predictor.estimate_depth(photo), atol=3)
    options = ("--weights", rgbd_run, "--save=depth", "--out", tmp_path)
    command("predict", photos, *options, fails="only DMSF-Net")


def test_a_cut_outs_edge_follows_the_photo_and_not_the_blurred_map():
    rows, columns = np.ogrid[-600:600, -800:800]
    inside = np.hypot(rows, columns) < 400 + 6 * np.sin(60 * np.arctan2(rows, columns))
    photo = np.where(inside[..., None], (200, 60, 40), (60, 90, 140))
    photo = (photo + np.random.default_rng(0).integers(0, 20, photo.shape)).astype(np.uint8)
    small = (
        Image.fromarray(inside * np.uint8(255))
        .resize((112, 112))
        .filter(ImageFilter.GaussianBlur(1))
    )
    blurred = np.asarray(small.resize((1600, 1200), Image.BILINEAR))
    refined = refine_edges(photo, np.float32(small) / 255)
    assert ((refined > 128) != inside).sum() < ((blurred > 128) != inside).sum() / 10


def write_video(path, frames, times, rotation=0, aspect=1):
    with av.open(path, "w") as container:
        stream = container.add_stream("png", 10)
        codec = stream.codec_context
        codec.height, codec.width, codec.pix_fmt = *frames[0].shape[:2], "rgb24"
        codec.sample_aspect_ratio = Fraction(aspect)
        stream.set_display_rotation(rotation)
        for pixels, time in zip(frames, times, strict=True):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts = time
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


@pytest.mark.parametrize("size", [(64, 48), (45, 31)], ids=str)
def test_a_video_keeps_its_frames_and_their_times(command, scenes, rgb_run, tmp_path, size):
    frames = [
        np.asarray(Image.open(path).resize(size)) for path in (scenes / "both/images").iterdir()
    ]
    times = [0, 1, 2, 5, 6, 7, 8, 12, 13, 14]
    write_video(clip := tmp_path / "concat:a clip.mov", frames, times)
    (tmp_path / "cut.mp4").write_bytes(clip.read_bytes()[:500])
    for _ in range(2):
        options = ("--weights", rgb_run, "--save=map", "--save=cutout", "--out", tmp_path / "out")
        command("predict", tmp_path, *options, fails="cut.mp4 as a video")
    (maps,), (cuts,) = (list((tmp_path / "out" / kind).iterdir()) for kind in ("map", "cutout"))
    predictor = fastsod.Predictor(rgb_run)
    with av.open(maps) as grey, av.open(cuts) as clear:
        for pixels, time, a, b in zip(frames, times, grey.decode(), clear.decode(), strict=True):
            assert a.time == b.time == pytest.approx(time / 10)
            assert np.abs(a.to_ndarray(format="rgb24")[..., 1] - 255 * predictor(pixels)).mean() < 3
            np.testing.assert_allclose(
                b.to_ndarray()[..., 3], predictor.cut_out(pixels)[..., 3], atol=3
            )
    options = ("--weights", rgb_run, "--save=cutout", "--out", tmp_path)
    command("predict", clip, *options, fails="would overwrite")


def test_a_phones_video_comes_out_as_a_player_shows_it(command, rgb_run, tmp_path):
    stored = np.full((32, 32, 3), (20, 200, 60), np.uint8)
    stored[:16] = (200, 30, 40)
    write_video(clip := tmp_path / "clip.mov", [stored] * 2, [0, 1], rotation=-90, aspect=2)
    command("predict", clip, "--weights", rgb_run, "--save=overlay", "--out", tmp_path / "out")
    shown = np.rot90(stored.repeat(2, axis=1), -1).copy()
    share = fastsod.Predictor(rgb_run)(shown)[..., None] / 2
    with av.open(tmp_path / "out/clip.mp4") as result:
        frame = next(result.decode())
    assert (frame.rotation, frame.height, frame.width) == (0, 64, 32)
    error = frame.to_ndarray(format="rgb24") - ((1 - share) * shown + share * TINT)
    assert np.median(np.abs(error), axis=(0, 1)).max() < 3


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
