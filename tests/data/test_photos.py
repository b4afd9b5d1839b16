import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image, ImageOps, PngImagePlugin

import fastsod
from fastsod.data.decoding import read_header, turned
from fastsod.data.demo import draw_scene
from fastsod.data.grey_maps import SaliencyReader
from fastsod.data.photo_hashes import find_copies, hash_photo, hash_pixels
from fastsod.data.photos import read_photo, read_srgb
from tests.pictures import (
    converted,
    exif,
    mistyped_exif,
    p3_profile,
    picture,
    save_heic,
    srgb_profile,
    with_palette,
)
from tests.real_data import real_data

GREY = (np.arange(16 * 24).reshape(16, 24) % 256).astype(np.uint8)
GREY_FORMS = {
    "grey.png": picture(GREY),
    "rgb.png": picture(GREY, GREY, GREY),
    "rgba.png": picture(GREY, GREY, GREY, 255),
    "palette.png": with_palette(255 - GREY, {255 - n: (n, n, n) for n in range(256)}),
    "16-bit.png": picture(GREY.astype(int) * 257, dtype=np.uint16),
    "16-bit.tif": picture(GREY.astype(int) * 257, dtype=np.uint16),
    "float.tif": picture(GREY / 255, dtype=np.float32),
    "cmyk.tif": picture(GREY).convert("CMYK"),
}


@pytest.fixture
def scene():
    return draw_scene(np.random.default_rng(0))[0]


@pytest.mark.parametrize("name", GREY_FORMS)
def test_saliency_maps_and_photos(name, tmp_path):
    GREY_FORMS[name].save(tmp_path / name)
    np.testing.assert_array_equal(SaliencyReader()(tmp_path / name), GREY)
    np.testing.assert_array_equal(read_srgb(tmp_path / name), np.dstack([GREY] * 3))


@pytest.mark.parametrize("channels", [1, 3])
def test_a_prediction_of_0_to_255_in_a_16_bit_file(channels, tmp_path):
    import cv2

    for name, levels in (("full", GREY), ("dim", GREY // 2)):
        cv2.imwrite(tmp_path / f"{name}.png", np.dstack([levels.astype(np.uint16)] * channels))
    np.testing.assert_array_equal(SaliencyReader()(tmp_path / "full.png"), GREY)
    np.testing.assert_array_equal(SaliencyReader()(tmp_path / "dim.png"), GREY // 2)
    GREY_FORMS["16-bit.png"].save(tmp_path / "full.png")  # Beside this, it is a nearly black map.
    assert not SaliencyReader()(tmp_path / "dim.png").any()


@pytest.mark.parametrize("name", ["a.heic", "misnamed.jpg", "a.avif"])
def test_phone_formats(scene, name, tmp_path):
    if name == "a.avif":
        scene.save(tmp_path / name, quality=100, subsampling="4:4:4")
    else:
        save_heic(scene, tmp_path / name)
    assert np.abs(read_srgb(tmp_path / name).astype(int) - scene).max() <= 3


def test_reading_leaves_pillow_and_the_environment_as_they_were(scene, tmp_path):
    save_heic(scene, tmp_path / "a.heic")
    scene.convert("L").convert("RGB").save(tmp_path / "a.png")
    script = """
import os, pathlib
from PIL import Image, PngImagePlugin
from fastsod.data import depth, photos
Image.init()
state = lambda: (dict(os.environ), list(Image.OPEN), PngImagePlugin.MAX_TEXT_CHUNK)
before = state()
photos.read_srgb(pathlib.Path("a.heic")), depth.read_raw_depth(pathlib.Path("a.png"))
print(state() == before)
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path) == b"True\n"


@pytest.mark.parametrize("name", ["turned.png", "turned.tif", "turned.webp"])
def test_exif_rotation(name, tmp_path):
    picture(np.rot90(GREY)).save(tmp_path / name, exif=exif(6), lossless=True)
    assert read_header(tmp_path / name).size == GREY.shape
    np.testing.assert_array_equal(read_srgb(tmp_path / name)[..., 0], GREY)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["grey.png", "rgb.png", "16-bit.tif"])
def test_every_orientation_is_a_viewers(orientation, name, tmp_path):
    picture(GREY).save(path := tmp_path / "a.png", exif=exif(orientation))
    expected = ImageOps.exif_transpose(Image.open(path))
    np.testing.assert_array_equal(read_srgb(path)[..., 0], expected)
    np.testing.assert_array_equal(turned(GREY, orientation), expected)
    GREY_FORMS[name].save(path := tmp_path / name, exif=exif(orientation))
    np.testing.assert_array_equal(SaliencyReader()(path), expected)
    assert read_header(path).size == expected.size[::-1]


def test_sound_pixels_are_read_whatever_their_metadata(tmp_path):
    picture(np.rot90(GREY)).save(tmp_path / "clean.jpg", exif=exif(6))
    picture(np.rot90(GREY)).save(tmp_path / "mistyped.jpg", exif=mistyped_exif(6))
    for source in (tmp_path / "mistyped.jpg", Image.open(tmp_path / "mistyped.jpg")):
        np.testing.assert_array_equal(read_photo(source).pixels, read_srgb(tmp_path / "clean.jpg"))
    (notes := PngImagePlugin.PngInfo()).add_itxt("XML:com.adobe.xmp", "x" * 2**21, zip=True)
    for options in ({"pnginfo": notes}, {"exif": b"Exif\0\0garbled"}, {"icc_profile": b"garbled"}):
        picture(GREY, GREY, GREY).save(tmp_path / "a.png", **options)
        np.testing.assert_array_equal(read_srgb(tmp_path / "a.png")[..., 0], GREY)


def test_a_network_sees_a_wide_gamut_photo_in_srgb(scene, tmp_path):
    wide = converted(scene, srgb_profile(), p3_profile())
    unconverted = np.abs(np.asarray(wide, int) - scene).mean()
    wide.save(tmp_path / "a.png", icc_profile=p3_profile())
    del wide.info["icc_profile"]
    save_heic(wide, tmp_path / "a.heic", color_primaries=12, transfer_characteristics=13)
    for name in ("a.png", "a.heic"):
        assert np.abs(read_srgb(tmp_path / name).astype(int) - scene).mean() < unconverted / 4


@pytest.mark.parametrize("kept", [0, 20, 60])
def test_a_truncated_file_is_named(kept, tmp_path):
    picture(GREY).save(path := tmp_path / "cut.png", compress_level=0)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(fastsod.InputError, match=r"cannot read .*cut\.png"):
        read_photo(path)


def test_a_pipe_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "a.png")
    with pytest.raises(fastsod.InputError, match="not a regular file"):
        read_photo(tmp_path / "a.png")


def test_too_many_pixels_are_refused_from_the_header(tmp_path):
    (tmp_path / "huge.pgm").write_bytes(b"P5 9000 9000 255 ")
    with pytest.raises(fastsod.InputError, match="more than 80,000,000 pixels"):
        read_photo(tmp_path / "huge.pgm")


def test_real_exif_photos_line_up():
    upright, other = (read_srgb(real_data(f"odd/exif/Landscape_{n}.jpg")) for n in (1, 6))
    assert np.abs(upright.astype(int) - other).mean() < 10


def test_hashes_find_resized_and_recompressed_copies_and_nothing_else(tmp_path):
    random = np.random.default_rng(0)
    photos = [draw_scene(random)[0] for _ in range(40)]
    photos += [Image.new("RGB", (9, 9), colour) for colour in ("red", "blue", "black", "white")]
    copies = b""
    for photo in photos:
        photo.resize((300, 200)).save(tmp_path / "a.jpg")
        copies += hash_photo(tmp_path / "a.jpg")
    known = b"".join(hash_pixels(np.asarray(photo)) for photo in photos[::2])
    assert find_copies(copies, known) == {2 * n: n for n in range(22)}


def test_the_hash_that_weight_files_store_does_not_change(scene):
    assert (
        hash_pixels(np.asarray(scene)).hex()
        == "4446e4e0eeee64074450e646263b66c666f2205e640766b818ea6e137aa19a17"
    )
