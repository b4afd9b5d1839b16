"""Training images stay out of validation, and weights remember what they learnt from."""

import hashlib
import json
import shutil

from PIL import Image

from fastsod.models import load_model
from fastsod.support.weight_paths import BUNDLED_PATH
from tests.real_data import real_data
from tests.runs import SMALL, weight_bytes


def test_validating_on_training_images_is_refused_with_the_cures(train_briefly, scenes, tmp_path):
    same = ("--data", scenes / "masks", "--val", scenes / "masks", "--out", tmp_path)
    output = train_briefly(*same, fails="10 of the 10 --val images")
    assert all(cure in output for cure in ("--split", "--val-share", "--allow-overlap"))
    assert "trained on 10 of these images" in train_briefly(*same, "--allow-overlap")


def test_one_copy_under_another_name_is_found(train_briefly, scenes, unseen, tmp_path):
    val = shutil.copytree(unseen, tmp_path / "val")
    (val / "images/0002.png").unlink()
    Image.open(scenes / "masks/images/0007.png").resize((200, 200)).save(val / "images/0002.jpg")
    output = train_briefly(
        "--data", scenes / "masks", "--val", val, "--out", tmp_path / "run", fails="1 of the 10"
    )
    assert "0002.jpg (as" in output


def test_a_datasets_own_lists_keep_the_two_apart(train_briefly, scenes, tmp_path):
    data = shutil.copytree(scenes / "masks", tmp_path / "data")
    (data / "train.txt").write_text("0000\n0001\n0002")
    (data / "val.txt").write_text("0003")
    assert "†" not in train_briefly("--data", data, "--val", data, "--out", tmp_path / "run")


def test_a_held_out_share_is_scored_and_never_trained_on(command, train_briefly, scenes, tmp_path):
    train_briefly("--data", scenes / "masks", "--val-share=0.3", "--out", tmp_path)
    (scores,) = json.loads((tmp_path / "scores.json").read_text()).values()
    assert scores["count"] == 3
    assert "trained on 7 of" in command("eval", "--weights", tmp_path, "--gt", scenes / "masks")


def test_fine_tuned_weights_inherit_terms_parents_and_photos(command, scenes, tmp_path):
    command(
        "train",
        *SMALL,
        "--init=bundled",
        "--data",
        scenes / "masks",
        "--set=terms=Ours",
        "--out",
        tmp_path,
    )
    bundled, tuned = (load_model(path).provenance for path in ("bundled", tmp_path))
    assert "non-commercial research" in bundled.terms[0]
    assert tuned.terms == (*bundled.terms, "Ours")
    assert tuned.parents == (
        *bundled.parents,
        f"sha256:{hashlib.sha256(BUNDLED_PATH.read_bytes()).hexdigest()}",
    )
    assert tuned.count_seen(bundled.photo_hashes) == 11_136
    assert len(tuned.photo_hashes) == 32 * (11_136 + 10)
    assert not any(text.encode() in weight_bytes(tmp_path) for text in (scenes.name, "0007.png"))


def test_the_bundled_weights_know_their_training_images(command, tmp_path):
    names = sorted(path.stem for path in real_data("nyu/train/RGB").iterdir())
    (tmp_path / "some.txt").write_text("\n".join(names[::40]))
    arguments = ("--gt", real_data("nyu/train"), "--split", tmp_path / "some.txt")
    assert "trained on 10 of" in command("eval-depth", "--weights=bundled", *arguments)
