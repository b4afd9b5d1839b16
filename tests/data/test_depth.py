import shutil
import struct

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy.io import savemat

import fastsod
from fastsod.data.dataset import Reading
from fastsod.data.demo import write_scenes
from fastsod.data.depth import read_map_header, read_raw_depth, scale_depth
from fastsod.data.polarity import Evidence, Polarity, against_the_rest
from tests.datasets import open_one
from tests.pictures import pixels
from tests.real_data import real_data

MILLIMETRES = np.uint16([[0, 1000, 1001, 4000]] * 3)
WRITERS = {
    "16-bit.png": lambda path: Image.fromarray(MILLIMETRES).save(path),
    "three-channels.png": lambda path: cv2.imwrite(path, np.dstack([MILLIMETRES] * 3)),
    "three-channels.tif": lambda path: cv2.imwrite(path, np.dstack([MILLIMETRES] * 3)),
    "12-bit.pgm": lambda path: path.write_bytes(
        b"P5 4 3 4095\n" + MILLIMETRES.astype(">u2").tobytes()
    ),
    "float32.tif": lambda path: Image.fromarray(np.float32(MILLIMETRES)).save(path),
    "float64.tif": lambda path: tifffile.imwrite(path, np.float64(MILLIMETRES)),
    "float64-lzw.tif": lambda path: cv2.imwrite(path, np.float64(MILLIMETRES)),
    "float.pfm": lambda path: cv2.imwrite(path, np.float32(MILLIMETRES)),
    "three-channels.npy": lambda path: np.save(path, np.dstack([MILLIMETRES] * 3)),
    "matlab.mat": lambda path: savemat(path, {"rawDepth": MILLIMETRES, "scale": 1000}),
}


@pytest.mark.parametrize("name", WRITERS)
def test_distances_keep_their_stored_values_and_have_their_holes_filled(name, tmp_path):
    WRITERS[name](path := tmp_path / name)
    np.testing.assert_array_equal(raw := read_raw_depth(path), MILLIMETRES)
    assert read_map_header(path).size == MILLIMETRES.shape
    nearness, valid = Reading().decide_polarity([path], {}, None).scale(raw)
    np.testing.assert_allclose(nearness, [[1, 1, 2999 / 3000, 0]] * 3, atol=1e-6)
    np.testing.assert_array_equal(valid, MILLIMETRES > 0)


def test_whole_doubles_that_matlab_stored_as_bytes_are_not_an_8_bit_map(tmp_path):
    savemat(path := tmp_path / "a.mat", {"d": np.uint8([[0, 1, 2, 5]] * 3)})
    content = bytearray(path.read_bytes())
    struct.pack_into("=B", content, 144, 6)  # The array's class becomes double; its data stay.
    path.write_bytes(content)
    np.testing.assert_allclose(Polarity().scale(read_raw_depth(path)).nearness[0], [1, 1, 0.75, 0])


def test_a_huge_float64_tiff_is_refused_from_its_header(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", shape=(9000, 9000), dtype=np.float64)
    with pytest.raises(fastsod.InputError, match="80,000,000 pixels"):
        read_raw_depth(tmp_path / "a.tif")


@pytest.mark.parametrize("side", [4, 100])
@pytest.mark.parametrize(
    ("dtype", "metre", "markers"),
    [
        (np.uint16, 1000, [65535] * 4),
        (np.int16, 1000, [-9999] * 4),
        (np.float32, 1, [1e10] * 4),
        (np.float32, 1, [-9999] * 4),
        (np.float32, 1, [65.535] * 4),
        (np.float64, 1, [np.nan, np.inf, -1, 65535]),
    ],
    ids=str,
)
def test_markers_are_holes_and_leave_the_contrast_alone(side, dtype, metre, markers):
    raw = np.full((side, side), 3 * metre, dtype)
    raw[2:, 1:3] = metre
    expected = raw == metre
    raw[0, :4] = markers
    nearness, valid = Polarity().scale(raw)
    np.testing.assert_array_equal(nearness, expected)
    assert np.flatnonzero(~valid).tolist() == [0, 1, 2, 3]


def test_a_few_wild_pixels_are_holes_but_real_extremes_are_not():
    ramp = np.linspace(1, 65535, 10_000).round().reshape(100, 100)
    small_object = np.linspace(3000, 3100, 10_000).reshape(100, 100)
    small_object[0, :4] = 500
    flat_wall = np.full((100, 100), 6000.0)
    flat_wall[:10] = np.linspace(500, 520, 100)
    for raw in (ramp.astype(np.uint16), small_object, flat_wall, ramp - 30_000.5, 1e5 / ramp):
        assert scale_depth(raw, "dark").valid.all()
    small_object[0, :4] = 123_456
    assert (~scale_depth(small_object, "dark").valid).sum() == 4


def test_deep_maps_can_be_declared_near_bright():
    np.testing.assert_allclose(scale_depth(MILLIMETRES, "bright").nearness[0], [0, 0, 1 / 3000, 1])


def test_eight_bit_maps_are_not_stretched_and_a_slope_down_to_0_is_no_hole():
    raw = read_raw_depth(Image.fromarray(np.uint8([[0, 6, 12, 51]])).convert("RGB"))
    nearness, valid = scale_depth(raw, "dark")
    np.testing.assert_allclose(nearness, 1 - np.array([[0, 6, 12, 51]]) / 255)
    assert valid.all()


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_holes_in_a_near_dark_8_bit_map_do_not_become_the_nearest_points(suffix, tmp_path):
    raw = np.full((64, 64), 204, np.uint8)
    raw[32:56, 32:56], raw[5:15, 5:18] = 51, 0
    Image.fromarray(raw).save(path := tmp_path / f"a.{suffix}", quality=95)
    nearness, valid = scale_depth(read_raw_depth(path), "dark")
    np.testing.assert_array_equal(valid, raw > 0)
    np.testing.assert_allclose(nearness, np.where(raw == 51, 0.8, 0.2), atol=0.04)


ENCODINGS = {  # of nearness in 8 bits
    "8-bit": lambda near: near,
    "16-bit": lambda near: near * np.uint16(200) + 300,
    "float": lambda near: near * np.float32(0.2) + 1,
    "float within 0 and 1": lambda near: near / np.float32(256),
}


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("with_masks", [True, False])
def test_either_polarity_gives_the_same_depth(encoding, with_masks, tmp_path):
    for name in ("bright", "dark"):
        write_scenes(tmp_path / name, 6, seed=0)
        if not with_masks:
            shutil.rmtree(tmp_path / name / "masks")
        for path in list((tmp_path / name / "depth").iterdir()):
            near = pixels(path) if name == "bright" else ~pixels(path)
            Image.fromarray(ENCODINGS[encoding](near)).save(path.with_suffix(".tif"))
            path.unlink()
    bright, dark = (open_one(tmp_path / name) for name in ("bright", "dark"))
    assert "near is bright" in bright.describe()
    assert "near is dark" in dark.describe()
    sample = bright.samples[0]
    np.testing.assert_allclose(sample.read_depth(), dark.samples[0].read_depth(), atol=1e-6)
    assert sample.read_depth().nearness[-1].mean() > sample.read_depth().nearness[0].mean()


@pytest.mark.parametrize("slopes", [[1], [1, -1, 1, -1], [0, 0, 0]], ids=str)
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_weak_evidence_means_distance_or_an_error_that_names_the_option(slopes, encoding, tmp_path):
    paths = [tmp_path / f"{index}.npy" for index in range(len(slopes))]
    for path, slope in zip(paths, slopes, strict=True):
        np.save(path, ENCODINGS[encoding](np.uint8(100 + slope * np.indices((30, 30))[0])))
    if encoding in ("16-bit", "float"):
        assert Reading().decide_polarity(paths, {}, None).near_in(np.load(paths[0]), "") == "dark"
        return
    with pytest.raises(fastsod.InputError, match="--depth-near"):
        Reading().decide_polarity(paths, {}, None)


def test_an_estimate_that_is_passed_back_is_never_inverted(tmp_path):
    write_scenes(tmp_path, 1, seed=0)
    estimate = fastsod.Predictor().estimate_depth(tmp_path / "images/0000.png")
    with pytest.raises(fastsod.InputError, match="depth_near="):
        Polarity().scale(estimate)
    np.testing.assert_array_equal(Polarity.given("bright").scale(estimate).nearness, estimate)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_colour_mapped_depth_is_refused(dtype, tmp_path):
    cv2.imwrite(path := tmp_path / "jet.png", np.full((4, 4, 3), (0, 80, 200), dtype))
    with pytest.raises(fastsod.InputError, match=r"jet\.png is in colour"):
        read_raw_depth(path)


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


@pytest.mark.parametrize("name", ["dut-rgbd", "nju2k-a", "nju2k-b", "nlpr"])
def test_real_maps_read_alike_when_inverted(name):
    for sample in open_one(real_data(f"rgbd/{name}")).samples:
        inverted = scale_depth(~read_raw_depth(sample.depth), "dark").nearness
        assert np.abs(inverted - sample.read_depth().nearness).mean() < 1e-3, sample.depth


def test_an_object_behind_its_surroundings_does_not_make_a_map_inverted():
    usual = [Evidence(True, False, 0.9 + index / 100, 1.2) for index in range(20)]
    doorway, inverted = Evidence(True, False, -1, 1.1), Evidence(True, False, -1, -0.1)
    assert against_the_rest([doorway, inverted, *usual], Polarity.given("bright")) == [1]
