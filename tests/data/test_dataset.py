import pytest
from PIL import Image

import fastsod
from fastsod.data.dataset import open_dataset


def lay_out(root, *names, size=(6, 4)):
    for name in names:
        (root / name).parent.mkdir(exist_ok=True)
        Image.new("L", size).save(root / name)


def found(root):
    samples = open_dataset(root, "bright").samples
    paths = [(sample.image, sample.depth, sample.mask) for sample in samples]
    return [str(path.relative_to(root)) for triple in paths for path in triple if path]


@pytest.mark.parametrize(
    "names",
    [
        ["RGB/a.JPG", "depth/a.bmp", "GT/a.png"],
        ["train_images/é 1.2.jpg", "train_depth/é 1.2.png", "train_masks/e\u0301 1.2.png"],
        ["test_real/a_ori.jpg", "depth_real/a_Depth.png"],
        ["Imgs/image_1.jpg", "RDs/depth_1.png", "gts/gt_1.png"],
        ["DUTS-TR-Image/a_left.jpg", "DUTS-TR-Mask/a_GT.png"],
        ["images/a.jpg", "masks/a.png", "images/a_left.jpg", "masks/a_left.png"],
    ],
)
def test_layouts_amid_litter(names, tmp_path):
    lay_out(tmp_path, *names)
    (tmp_path / "__MACOSX").mkdir()
    for litter in (".DS_Store", "._a.jpg", "Thumbs.db", "notes.txt"):
        (tmp_path / names[0]).with_name(litter).touch()
    assert found(tmp_path) == names


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["images/a.jpg", "images/b.jpg", "masks/a.png", "masks/c.png"], r"no mask for b\.jpg"),
        (
            ["images/a.jpg", "masks/a.png", "masks/a_GT.png"],
            r"more than one mask: .*a\.png.*a_GT\.png",
        ),
        (["images/a.jpg", "images/a.png", "masks/a.png"], "have the same name"),
        (["images/a.jpg", "masks/a.png", "GT/a.png"], "both look like the mask folder"),
        (["images/a.jpg", "other/a.png"], "must hold images/ with .* but has images, other"),
    ],
)
def test_doubt_is_an_error(names, message, tmp_path):
    lay_out(tmp_path, *names)
    with pytest.raises(fastsod.InputError, match=message):
        open_dataset(tmp_path)


def test_another_size_is_counted_but_a_turned_map_is_refused(tmp_path):
    lay_out(tmp_path, "images/a.jpg")
    lay_out(tmp_path, "masks/a.png", size=(12, 8))
    assert open_dataset(tmp_path).resized_count == 1
    lay_out(tmp_path, "masks/a.png", size=(4, 6))
    with pytest.raises(fastsod.InputError, match=r"a\.png is 4×6 but .* is 6×4"):
        open_dataset(tmp_path)
