import numpy as np
import pytest
from PIL import Image

import fastsod
from fastsod.data.decoding import turned
from fastsod.data.layout import LayoutFinder
from tests.datasets import open_all, open_one
from tests.pictures import exif, picture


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
        ["RGB/10_01-00-02.jpg", "transToPNG/10_01-00-02_Depth.png"],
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
    assert open_one(tmp_path).resized == [tmp_path / "masks/a.png"]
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


@pytest.mark.parametrize(
    ("label", "size"), [("masks/a.png", (240, 320)), ("depth/a.png", (90, 160))]
)
def test_a_label_of_the_other_orientation_is_refused_at_any_scale(label, size, tmp_path):
    lay_out(tmp_path, "images/a.jpg", size=(640, 480))
    lay_out(tmp_path, label, size=size)
    with pytest.raises(fastsod.InputError, match="rotate one to match"):
        open_one(tmp_path, "bright")
    lay_out(tmp_path, label, size=(64, 65))
    assert len(open_one(tmp_path, "bright").resized) == 1


@pytest.mark.parametrize(
    ("orientation", "size"), [(2, (4, 6)), (3, (4, 6)), (4, (4, 6)), (6, (4, 4))]
)
def test_untagged_labels_of_a_turned_photo_need_an_option(orientation, size, tmp_path):
    stored = np.zeros(size, np.uint8)
    stored[0, :2] = 255
    for name in ("images", "masks", "depth"):
        (tmp_path / name).mkdir()
        picture(stored).save(
            tmp_path / name / "a.png", exif=exif(orientation if name == "images" else 1)
        )
    with pytest.raises(fastsod.InputError, match="--label-orientation"):
        open_one(tmp_path, "bright")
    for way, expected in (("shown", stored), ("stored", turned(stored, orientation))):
        (sample,) = open_one(tmp_path, "bright", label_orientation=way).samples
        np.testing.assert_array_equal(sample.read_mask().salient, expected > 0)
        np.testing.assert_array_equal(sample.read_depth().nearness, expected / 255)


def test_a_quarter_turn_or_a_tagged_mask_needs_no_option(tmp_path):
    lay_out(tmp_path, "images/a.png", "images/b.png", "masks/a.png", size=(4, 6))
    Image.new("L", (6, 4)).save(tmp_path / "images/a.png", exif=exif(6))
    for name in ("images", "masks"):
        Image.new("L", (6, 4)).save(tmp_path / name / "b.png", exif=exif(3))
    assert not open_one(tmp_path).resized


@pytest.fixture
def pets(tmp_path):
    names = ("bird", "cat", "dog", "dog 1", "fox, red")
    lay_out(tmp_path, *(f"{role}/{name}.png" for role in ("images", "masks") for name in names))
    return tmp_path


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("dog 1,train", "dog 1"),
        ('"dog 1",x', "dog 1"),
        ("dog 1;x", "dog 1"),
        ("dog 1\t3", "dog 1"),
        ("dog,1", "dog"),
        ("dog.png 1", "dog"),
        ("fox, red", "fox, red"),
        ("My Data/images/dog 1.png My Data/masks/dog 1_GT.png", "dog 1"),
        ("images/cat.png masks/cat.png edges/cat_edge.png", "cat"),
    ],
)
def test_a_lines_first_column_is_its_name(pets, line, name):
    (pets / "train.txt").write_text(f',\n{line}\n,,\n"",""\n;\n')
    assert chosen(pets) == [[name]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("dog 2", "no file for 'dog 2'"),
        ("gone.png masks/bird.png", "no file for 'gone.png'"),
        ("images/cat.png masks/bird.png", "are different pictures"),
        ("images/cat masks/bird", "are different pictures"),
        ("dog.png,dog 1.png", "are different pictures"),
        ("cat.png,emu.png", "are different pictures"),
    ],
)
def test_a_line_never_selects_another_picture(pets, line, message):
    (pets / "train.txt").write_text(f"cat\n{line}\n")
    with pytest.raises(fastsod.InputError, match=f"line 2: .*{message}"):
        open_all(pets)


def test_a_space_parts_columns_where_no_name_has_one(tmp_path):
    lay_out(tmp_path, "images/a.jpg", "images/b.jpg", "masks/a.png", "masks/b.png")
    (tmp_path / "train_list.txt").write_text("a 1\n")
    assert chosen(tmp_path) == [["a"]]


def test_linked_datasets_are_read_like_the_others_and_a_loop_once(tmp_path):
    lay_out(
        tmp_path, "store/i/a.png", "store/m/a.png", "all/own/images/b.png", "all/own/masks/b.png"
    )
    (linked := tmp_path / "all/NYU-depth").mkdir()
    (linked / "images").symlink_to(tmp_path / "store/i")
    (linked / "masks").symlink_to(tmp_path / "store/m")
    (tmp_path / "all/loop").symlink_to(tmp_path / "all")
    (tmp_path / "all/latest").symlink_to("own")
    assert chosen(tmp_path / "all") == [["a"], ["b"]]
    (linked / "depth").symlink_to("unmounted")
    with pytest.raises(fastsod.InputError, match="depth is a link to unmounted"):
        open_all(tmp_path / "all")


def test_all_that_is_passed_over_is_named(tmp_path):
    lay_out(tmp_path, "train/images/a.png", "train/masks/a.png", "train/images/more/b.png")
    lay_out(tmp_path, "train/edges/a.png", "test/images/c.png", "test/masks/c.png")
    (tmp_path / "train/fold1.txt").write_text("a")
    (tmp_path / "train/images/a.DNG").touch()
    (find := LayoutFinder("train"))(tmp_path, [])
    assert all(name in str(find.notes) for name in ("edges", "test", "fold1.txt"))
    assert all(name in open_one(tmp_path).describe() for name in ("more", "a.DNG"))
    lay_out(tmp_path, "train/masks/raw.png")
    (tmp_path / "train/images/raw.DNG").touch()
    with pytest.raises(fastsod.InputError, match=r"raw\.DNG: \.DNG files are not supported"):
        open_one(tmp_path)
