import pytest
from PIL import Image

import fastsod
from tests.datasets import open_all, open_one


def lay_out(root, *names, size=(6, 4)):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", size).save(root / name)


def found(root):
    samples = open_one(root, "bright").samples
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
        open_one(tmp_path)


def test_another_size_is_counted_but_a_turned_map_is_refused(tmp_path):
    lay_out(tmp_path, "images/a.jpg")
    lay_out(tmp_path, "masks/a.png", size=(12, 8))
    assert open_one(tmp_path).resized_count == 1
    lay_out(tmp_path, "masks/a.png", size=(4, 6))
    with pytest.raises(fastsod.InputError, match=r"a\.png is 4×6 but .* is 6×4"):
        open_one(tmp_path)


def chosen(path, **options):
    return [[sample.image.stem for sample in item.samples] for item in open_all(path, **options)]


@pytest.mark.parametrize(
    "listing",
    [
        b"a\nc d.1\n",
        b"\xef\xbb\xbfa\r\n\r\nc d.1 \r\n",
        b"# chosen\nimages/a.jpg\nC:\\data\\images\\c d.1.jpg",
        b'images/a.jpg masks/a.png\n"masks/c d.1_GT.png"\na\n',
    ],
)
def test_split_lists_select(listing, tmp_path):
    lay_out(tmp_path, "images/a.jpg", "images/b.jpg", "images/c d.1.jpg")
    lay_out(tmp_path, "masks/a.png", "masks/c d.1.png")  # b has no mask, and is not asked for.
    (tmp_path / "train.txt").write_bytes(listing)
    assert chosen(tmp_path) == chosen(tmp_path / "train.txt") == [["a", "c d.1"]]


@pytest.mark.parametrize(
    ("listing", "message"),
    [(b"a\nz\n", "line 2: .* no file for 'z'"), ("a".encode("utf-16"), "UTF-8"), (b"", "none of")],
)
def test_a_bad_split_list_is_explained(listing, message, tmp_path):
    lay_out(tmp_path, "images/a.jpg", "masks/a.png")
    (tmp_path / "train.txt").write_bytes(listing)
    with pytest.raises(fastsod.InputError, match=message):
        open_all(tmp_path)


@pytest.mark.parametrize(
    "pattern", ["{part}/{role}", "{part}_{role}", "DUTS-{short}/DUTS-{short}-{role}", "{role}"]
)
def test_training_never_takes_the_test_part(pattern, tmp_path):
    for part, short in (("train", "TR"), ("test", "TE")):
        for role in ("images", "masks"):
            lay_out(tmp_path, pattern.format(part=part, short=short, role=role) + f"/{short}.png")
        if pattern == "{role}":
            (tmp_path / f"{part}.txt").write_text(short)
    assert chosen(tmp_path, purpose="train") == [["TR"]]
    assert chosen(tmp_path, purpose="val") == [["TE"]]
