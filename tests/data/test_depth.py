import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

import fastsod
from fastsod.data.demo import write_scenes
from fastsod.data.depth import DepthReader
from tests.datasets import open_one
from tests.real_data import real_data

MILLIMETRES = np.uint16([[0, 1000, 1001, 5000]] * 3)
WRITERS = {
    "16-bit.png": lambda path: Image.fromarray(MILLIMETRES).save(path),
    "metres.tif": lambda path: Image.fromarray(np.float32(MILLIMETRES / 1000)).save(path),
    "nan-holes.npy": lambda path: np.save(path, np.where(MILLIMETRES, MILLIMETRES, np.nan)),
    "three-channels.npy": lambda path: np.save(path, np.dstack([MILLIMETRES] * 3)),
    "matlab.mat": lambda path: savemat(path, {"rawDepth": MILLIMETRES, "scale": 1000}),
}


@pytest.mark.parametrize("name", WRITERS)
def test_distances_keep_their_precision_and_have_their_holes_filled(name, tmp_path):
    WRITERS[name](path := tmp_path / name)
    nearness, valid = DepthReader.for_files("auto", [path])(path)
    np.testing.assert_allclose(nearness, [[1, 1, 3999 / 4000, 0]] * 3, atol=1e-6)
    np.testing.assert_array_equal(valid, MILLIMETRES > 0)


def test_wide_maps_can_be_declared_near_bright():
    nearness, _ = DepthReader("bright", "bright")(MILLIMETRES)
    np.testing.assert_allclose(nearness[0], [0, 0, 1 / 4000, 1])


def test_eight_bit_maps_are_not_stretched_and_have_no_holes():
    nearness, valid = DepthReader("dark", "dark")(
        Image.fromarray(np.uint8([[0, 51]])).convert("RGB")
    )
    np.testing.assert_allclose(nearness, [[1, 0.8]])
    assert valid.all()


@pytest.mark.parametrize("with_masks", [True, False])
def test_either_polarity_gives_the_same_depth(with_masks, tmp_path):
    for name in ("bright", "dark"):
        write_scenes(tmp_path / name, 6, seed=0)
        if not with_masks:
            (tmp_path / name / "masks").rename(tmp_path / name / "unused")
    for path in (tmp_path / "dark" / "depth").iterdir():
        Image.fromarray(255 - np.asarray(Image.open(path))).save(path)
    bright, dark = (open_one(tmp_path / name) for name in ("bright", "dark"))
    assert "near is bright" in bright.describe()
    assert "near is dark" in dark.describe()
    np.testing.assert_array_equal(bright.samples[0].read_depth(), dark.samples[0].read_depth())


@pytest.mark.parametrize("slopes", [[1], [1, -1, 1, -1], [0, 0, 0]], ids=str)
def test_weak_evidence_is_an_error_that_names_the_option(slopes, tmp_path):
    paths = [tmp_path / f"{index}.png" for index in range(len(slopes))]
    for path, slope in zip(paths, slopes, strict=True):
        Image.fromarray(np.uint8(100 + slope * np.indices((30, 30))[0])).save(path)
    with pytest.raises(fastsod.InputError, match="--depth-near"):
        DepthReader.for_files("auto", paths)


def test_colour_mapped_depth_is_refused(tmp_path):
    Image.new("RGB", (4, 4), (0, 80, 200)).save(path := tmp_path / "jet.png")
    with pytest.raises(fastsod.InputError, match=r"jet\.png is in colour"):
        DepthReader("bright", "bright")(path)


@pytest.mark.parametrize(
    ("name", "reading"),
    [
        *(
            (f"rgbd/{name}", "near is bright")
            for name in ("dut-rgbd", "nju2k-a", "nju2k-b", "nlpr")
        ),
        ("ssd-depth", "near is bright"),
        ("rgbd/ssd", "near is dark"),
        ("nyu/val", "near is dark"),
        ("odd/depth-16bit", "read as distance"),
        ("odd/depth-mat", "read as distance"),
    ],
)
def test_real_folders(name, reading):
    assert reading in open_one(real_data(name)).describe()
