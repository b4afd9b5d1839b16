"""Backgrounds, crops, thresholds and formats, for pictures and videos; and input as bytes."""

import io

import av
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import fastsod
from fastsod.inference.video_reading import read_clip, read_frames
from tests.pictures import exif
from tests.videos import encode

data = pytest.importorskip("skimage.data")


@pytest.fixture(scope="module")
def predictor():
    return fastsod.Predictor(device="cpu")


@pytest.fixture
def photo(tmp_path):
    """An astronaut with room around her."""
    pixels = np.pad(data.astronaut()[::3, ::3], ((60, 0), (80, 60), (0, 0)), "edge")
    Image.fromarray(pixels).save(path := tmp_path / "photo.png")
    return path


@pytest.fixture
def saved(command, photo, tmp_path):
    def save(name, *options):
        command("predict", photo, "--device=cpu", "--out", tmp_path / name, *options)
        return np.asarray(Image.open(tmp_path / name))

    return save


@pytest.mark.parametrize("background", ["navy", "#000080", "picture"])
def test_a_background_shows_where_the_cut_out_is_clear(saved, predictor, photo, background):
    if background == "picture":
        Image.new("RGB", (9, 50), "navy").save(background := photo.with_name("ground.png"))
    cut = predictor.cut_out(photo)
    share = cut[..., 3:] / 255
    assert 0.05 < share.mean() < 0.8
    result = saved("result.png", "--save=cutout", "--background", background)
    np.testing.assert_allclose(result, share * cut[..., :3] + (1 - share) * (0, 0, 128), atol=1)
    for same in (background, (0, 0, 128)):
        np.testing.assert_array_equal(predictor.cut_out(photo, background=same), result)


def test_blur_leaves_the_object_sharp(predictor):
    photo = data.astronaut()
    alpha, blurred = predictor.cut_out(photo)[..., 3], predictor.cut_out(photo, background="blur")
    np.testing.assert_array_equal(blurred[alpha == 255], photo[alpha == 255])
    steps = [
        np.abs(np.diff(item.astype(int), axis=0))[alpha[1:] == 0].mean()
        for item in (photo, blurred)
    ]
    assert steps[1] < steps[0] / 3


def test_a_crop_is_the_subjects_box_and_a_margin(saved, predictor, photo):
    cut = predictor.cut_out(photo)
    tight = cut[ndimage.find_objects(np.uint8(cut[..., 3] > 0))[0]]
    np.testing.assert_array_equal(saved("tight.png", "--save=cutout", "--margin=0"), tight)
    roomy = saved("roomy.png", "--save=cutout", "--crop")
    assert tight.size < roomy.size < cut.size
    np.testing.assert_array_equal(predictor.cut_out(photo, crop=True), roomy)


def test_the_threshold_sets_the_mask(saved, predictor, photo):
    mask = saved("mask.webp", "--save=mask", "--threshold=0.2")[..., 0]
    np.testing.assert_array_equal(mask, 255 * (saved("map.png") > 51))
    np.testing.assert_array_equal(predictor.mask(photo, threshold=0.2), mask)
    assert predictor.mask(photo).sum() < mask.sum()


@pytest.mark.parametrize(("name", "suffix"), [("webp", "webp"), ("jpeg", "jpg")])
def test_other_formats_are_results_like_any(command, photo, tmp_path, name, suffix):
    arguments = ("predict", tmp_path, "--format", name, "--save=overlay", "--out", tmp_path)
    for _ in range(2):  # The second run passes over the first's result, and replaces it.
        assert "1 of 1" in command(*arguments)
    result = Image.open(path := tmp_path / f"photo.{suffix}")
    assert (result.format, result.size) == (name.upper(), Image.open(photo).size)
    path.write_bytes(path.read_bytes()[:-1])
    command(*arguments, fails="--overwrite")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--out a.jpg --save cutout", "JPEG has no transparency"),
        ("--out a.png --format webp", "both png and webp"),
        ("--out a.png --save map --save mask", "one input and one --save"),
        ("--out a.mp4", "not the kind of file"),
        ("--out photo.png", "overwrite its own inputs"),
        ("--out a --background red", "add --save cutout"),
        ("--out a --save cutout --background rde", "not a colour, a file or blur"),
        ("--out a --save mask --threshold 128", "must lie in [0, 1)"),
    ],
)
def test_options_that_do_not_fit_are_refused(command, photo, monkeypatch, options, message):
    monkeypatch.chdir(photo.parent)
    command("predict", photo, *options.split(), fails=message)
    assert list(photo.parent.iterdir()) == [photo]


def test_bytes_and_files_are_pictures_and_results_are_writable(predictor, photo):
    Image.open(photo).save(turned := photo.with_suffix(".jpg"), exif=exif(6))
    for method in (predictor, predictor.mask, predictor.cut_out, predictor.estimate_depth):
        expected = method(turned)
        assert expected.flags.writeable
        for source in (turned.read_bytes(), file := io.BytesIO(turned.read_bytes())):
            np.testing.assert_array_equal(method(source), expected)
        assert not file.closed
    for content in (b"", b"not a picture", turned.read_bytes()[:2000]):
        with pytest.raises(fastsod.InputError, match="cannot read the image"):
            predictor(content)


@pytest.mark.parametrize(
    ("source", "result"), [("a.mkv", "b.mp4"), ("a.MTS", "b.mov"), ("a.avi", "b.webm")]
)
def test_a_video_keeps_its_sound(command, tmp_path, source, result):
    frames = [data.astronaut()[::4, ::4].copy()] * 25
    encode(tmp_path / source, frames, "libx264", sound_seconds=1)
    again = result.replace("b.", "c.")  # from a result, whose sound is then copied as it is
    for before, after in ((source, result), (source, result), (result, again)):
        command("predict", tmp_path / before, "--save=overlay", "--out", tmp_path / after)
        with av.open(tmp_path / after) as container:
            sound = list(container.decode(audio=0))
        assert sum(frame.samples / frame.sample_rate for frame in sound) == pytest.approx(
            1, abs=0.1
        )
        assert abs(sound[0].time) < 0.1


def test_a_webm_cut_out_keeps_its_alpha_in_a_fraction_of_the_space(command, predictor, tmp_path):
    encode(clip := tmp_path / "a.mkv", [data.astronaut()[:256:2, 100:356:2].copy()] * 10, "libx264")
    for name in ("mov", "webm"):
        command("predict", clip, "--save=cutout", "--format", name, "--out", tmp_path)
    paths = [tmp_path / f"a.{name}" for name in ("mov", "webm")]
    exact, compact = ([frame.photo.alpha for frame in read_frames(p, read_clip(p))] for p in paths)
    assert np.abs(np.int16(exact) - compact).mean() < 2
    assert paths[1].stat().st_size < paths[0].stat().st_size / 10
