import cv2
import numpy as np
import pytest
from PIL import Image

import fastsod
from fastsod.data.masks import MaskReader
from tests.pictures import picture, with_palette
from tests.real_data import real_data

MASK = np.zeros((32, 48), bool)
MASK[8:24, 16:32] = True
LEFT = np.indices(MASK.shape)[1] < 24
VOID = np.zeros_like(MASK)
VOID[4:8, 16:32] = True
NOISE = np.random.default_rng(0).integers(0, 256, (3, *MASK.shape))
BLACK, VOC_VOID = (0, 0, 0), (224, 224, 192)
CLASSES = MASK * (1 + LEFT)

FORMS = {
    "1-bit.png": Image.fromarray(MASK),
    "zero-one.png": picture(MASK),
    "16-bit.png": picture(MASK * 65535, dtype=np.uint16),
    "16-bit-zero-one.png": picture(MASK, dtype=np.uint16),
    "16-bit-instances.png": picture(MASK * (1 + 999 * LEFT), dtype=np.uint16),
    "float.tif": picture(MASK, dtype=np.float32),
    "rgb.png": picture(*[MASK * 255] * 3),
    "lossy.jpg": picture(MASK * 255),
    "grey-palette.png": with_palette(~MASK, {0: (255, 255, 255), 1: BLACK}),
    "labelme.png": with_palette(CLASSES, {1: (128, 0, 0), 2: (0, 128, 0)}),
    "voc.png": with_palette(CLASSES + 255 * VOID, {1: (128, 0, 0), 2: (0, 0, 128), 255: VOC_VOID}),
    "voc-white-void.png": with_palette(MASK + 255 * VOID, {1: (128, 0, 0), 255: (255, 255, 255)}),
    "voc-grey-class.png": with_palette(MASK * 7, {1: (128, 0, 0), 7: (128, 128, 128)}),
    "voc-as-rgb.png": with_palette(MASK + 2 * VOID, {1: (64, 0, 0), 2: VOC_VOID}).convert("RGB"),
    "red-first.gif": with_palette(~MASK, {0: (255, 0, 0), 1: BLACK}),
    "red-last.png": with_palette(MASK * 255, {255: (255, 0, 0)}),
    "on-white.png": with_palette(MASK, {0: (255, 255, 255), 1: (255, 0, 0)}),
    "cvat.png": picture(MASK * 61, MASK * 245, MASK * 61),
    "red.jpg": picture(np.roll(MASK, 0) * (235 + NOISE[0] // 13), 0, 0),
    "opaque-alpha.png": picture(MASK * 255, 255),
    "only-alpha.png": picture(0, MASK * 255),
    "clear-corner.png": picture(MASK * 255, ~VOID * 255),
    "grey-cut-out.png": picture(NOISE[0], MASK * 255),
    "colour-cut-out.png": picture(*NOISE, MASK * 255),
    "black-on-clear-white.png": picture(*[~MASK * 255] * 3, MASK * 255),
    "several-levels.png": picture(np.where(MASK, 129, 128)),
    "stray-ones.png": picture(MASK * 255 + (NOISE[0] == 0) * ~MASK),
    "0-1-2.png": picture(CLASSES),
    "0-128.png": picture(MASK * 128),
    "0-38-75.png": picture(np.array([0, 38, 75])[CLASSES]),
    "0-1-void.png": picture(MASK + 255 * VOID),
}


def read_folder(folder, images, encoding="auto"):
    paths = [folder / f"{index:03}.png" for index in range(len(images))]
    for path, levels in zip(paths, images, strict=True):
        picture(levels).save(path)
    reader = MaskReader.for_files(encoding, paths)
    return [reader(path).salient for path in paths]


def read_alone(path):
    return MaskReader.for_files("auto", [path])(path).salient


@pytest.mark.parametrize("name", FORMS)
def test_every_form_is_the_same_mask(name, tmp_path):
    FORMS[name].save(tmp_path / name, quality=95, subsampling=0)
    np.testing.assert_array_equal(read_alone(tmp_path / name), MASK)


@pytest.mark.parametrize("white", [1, 255, 65535])
def test_sixteen_bits_in_three_channels(white, tmp_path):
    cv2.imwrite(tmp_path / "a.png", np.dstack([MASK * np.uint16(white)] * 3))
    np.testing.assert_array_equal(read_alone(tmp_path / "a.png"), MASK)


@pytest.mark.parametrize("place", [0, 1, 30])
@pytest.mark.parametrize("faint", [MASK * 128, CLASSES * 43])
def test_a_faint_mask_among_graded_ones_is_empty_as_published(faint, place, tmp_path):
    images = [MASK * 234 + VOID * 21] * 30
    images.insert(place, faint)
    masks = read_folder(tmp_path, images)
    assert not masks.pop(place).any()
    np.testing.assert_array_equal(masks, [MASK] * 30)


def test_void_alone_is_empty_in_a_folder_that_has_void(tmp_path):
    masks = read_folder(tmp_path, [255 * VOID, MASK + 255 * VOID, CLASSES + 255 * VOID, CLASSES])
    np.testing.assert_array_equal(masks, [MASK & False, MASK, MASK, MASK])


def test_0_and_1_may_lie_beside_0_and_255(tmp_path):
    np.testing.assert_array_equal(read_folder(tmp_path, [MASK] * 200 + [MASK * 255]), [MASK] * 201)


@pytest.mark.parametrize(
    "images",
    [
        [MASK * 255] * 3 + [CLASSES] * 3,
        [MASK * 255] * 100 + [MASK + 255 * VOID],
        [MASK * 255] + [MASK * 128] * 5,
        [MASK * NOISE[0] // 2] * 3,
    ],
    ids=["half and half", "one among many", "mostly faint", "dim and soft"],
)
def test_an_ambiguous_folder_is_refused_until_it_is_declared(images, tmp_path):
    with pytest.raises(fastsod.InputError, match="--mask-encoding"):
        read_folder(tmp_path, images)
    np.testing.assert_array_equal(read_folder(tmp_path, images, "levels"), np.array(images) > 128)
    np.testing.assert_array_equal(
        read_folder(tmp_path, images, "classes"), np.array(images) % 255 > 0
    )


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        (picture(*NOISE), {}, "like a photo or a heat map"),
        (picture(68 + 185 * MASK, 1 + 230 * MASK, 84 - 47 * MASK), {}, "has no black"),
        (picture(MASK * 255), {"transparency": 255}, "save it without transparency"),
        (picture(2 - MASK + VOID), {}, "without a 0"),
    ],
    ids=["photo", "viridis", "clear white", "trimap"],
)
def test_what_cannot_be_a_mask_is_refused(image, options, message, tmp_path):
    image.save(tmp_path / "a.png", **options)
    with pytest.raises(fastsod.InputError, match=message):
        read_alone(tmp_path / "a.png")


@pytest.mark.parametrize("name", ["odd/mask-modes/masks", "sod/masks", "rgbd/nju2k-b/GT"])
def test_published_masks_are_salient_above_128(name):
    paths = sorted(real_data(name).iterdir())
    reader = MaskReader.for_files("auto", paths)
    for path in paths:
        np.testing.assert_array_equal(
            reader(path).salient, np.array(Image.open(path).convert("L")) > 128
        )
