import numpy as np
import pytest
from PIL import Image

import fastsod
from fastsod.data import images
from tests.real_data import real_data

MASK = np.zeros((16, 24), bool)
MASK[8:, 8:16] = True
GREY = (np.arange(16 * 24).reshape(16, 24) % 256).astype(np.uint8)


def picture(*planes, dtype=np.uint8):
    return Image.fromarray(np.dstack(np.broadcast_arrays(*planes)).astype(dtype).squeeze())


def with_palette(indices, palette):
    image = picture(indices)
    image.putpalette(palette)
    return image


MASK_FORMS = {
    "1-bit.png": Image.fromarray(MASK),
    "zero-one.png": picture(MASK),
    "16-bit.png": picture(MASK * 65535, dtype=np.uint16),
    "16-bit-zero-one.png": picture(MASK, dtype=np.uint16),
    "rgb.png": picture(*[MASK * 255] * 3),
    "lossy.jpg": picture(MASK * 255),
    "grey-palette.png": with_palette(~MASK, [255] * 3 + [0] * 3),
    "labelme.png": with_palette(MASK * 2, [0, 0, 0, 128, 0, 0, 0, 128, 0]),
    "opaque-alpha.png": picture(MASK * 255, 255),
    "only-alpha.png": picture(0, MASK * 255),
    "several-levels.png": picture(np.where(MASK, 129, 128)),
}


@pytest.mark.parametrize("name", MASK_FORMS)
def test_masks(name, tmp_path):
    MASK_FORMS[name].save(tmp_path / name)
    np.testing.assert_array_equal(images.read_mask(tmp_path / name), MASK)


GREY_FORMS = {
    "grey.png": picture(GREY),
    "rgb.png": picture(GREY, GREY, GREY),
    "rgba.png": picture(GREY, GREY, GREY, 255),
    "palette.png": with_palette(255 - GREY, np.arange(255, -1, -1).repeat(3).tolist()),
    "16-bit.png": picture(GREY.astype(int) * 257, dtype=np.uint16),
    "float.tif": picture(GREY / 255, dtype=np.float32),
    "cmyk.tif": picture(GREY).convert("CMYK"),
}


@pytest.mark.parametrize("name", GREY_FORMS)
def test_saliency_maps_and_photos(name, tmp_path):
    GREY_FORMS[name].save(tmp_path / name)
    np.testing.assert_array_equal(images.read_saliency(tmp_path / name), GREY)
    np.testing.assert_array_equal(images.read_photo(tmp_path / name), np.dstack([GREY] * 3))


@pytest.mark.parametrize("name", ["turned.png", "turned.tif", "turned.webp"])
def test_exif_rotation(name, tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    picture(np.rot90(GREY)).save(tmp_path / name, exif=exif, lossless=True)
    assert images.read_size(tmp_path / name) == GREY.shape
    np.testing.assert_array_equal(images.read_photo(tmp_path / name)[..., 0], GREY)


def test_a_coloured_mask_is_refused_and_not_read_as_empty(tmp_path):
    picture(MASK * 255, 0, 0).save(tmp_path / "red.png")
    with pytest.raises(fastsod.InputError, match=r"red\.png is in colour"):
        images.read_mask(tmp_path / "red.png")


def test_a_mask_whose_white_is_transparent_is_refused_and_not_inverted(tmp_path):
    picture(MASK * 255).save(tmp_path / "clear.png", transparency=255)
    with pytest.raises(fastsod.InputError, match="save it without transparency"):
        images.read_mask(tmp_path / "clear.png")


@pytest.mark.parametrize("kept", [0, 20, 60])
def test_a_truncated_file_is_named(kept, tmp_path):
    picture(GREY).save(path := tmp_path / "cut.png", compress_level=0)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(fastsod.InputError, match=r"cannot read .*cut\.png"):
        images.read_photo(path)


def test_too_many_pixels_are_refused_from_the_header(tmp_path):
    (tmp_path / "huge.pgm").write_bytes(b"P5 9000 9000 255 ")
    with pytest.raises(fastsod.InputError, match="more than 80,000,000 pixels"):
        images.read_photo(tmp_path / "huge.pgm")


def test_real_exif_photos_line_up():
    upright, turned = (images.read_photo(real_data(f"odd/exif/Landscape_{n}.jpg")) for n in (1, 6))
    assert np.abs(upright.astype(int) - turned).mean() < 10
