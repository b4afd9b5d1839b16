"""--overwrite loses nothing until the new run has finished, and then only the old run."""

import itertools
import shutil
from pathlib import Path

import pytest
import torch

from fastsod.models import load_model
from fastsod.train import objective
from tests.runs import settings, weight_bytes

STAGED = ("--recipe=dmsf", "--model=dmsf-lite")


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


@pytest.fixture
def run(rgb_run, tmp_path):
    return shutil.copytree(rgb_run, tmp_path / "run")


def test_a_staged_recipe_that_fails_leaves_the_old_run_whole(train_briefly, scenes, run, tmp_path):
    before, again = contents(run), ("--overwrite", "--out", run)
    train_briefly(*STAGED, "--data", scenes, "--backbone=resnet17", *again, fails="no backbone")
    data = shutil.copytree(scenes, tmp_path / "data")
    (photo := data / "both/images/0003.png").write_bytes(photo.read_bytes()[:200])
    train_briefly(*STAGED, "--data", data, *again, fails="0003.png")
    for stage, message in (
        (f'init = "{run}"\n[[stages]]', "would delete"),
        ("[[stages]]\nalternate = true", "need both"),
    ):
        (recipe := tmp_path / "mine.toml").write_text(f"[[stages]]\n{stage}")
        train_briefly("--recipe", recipe, "--data", scenes / "masks", *again, fails=message)
    assert contents(run) == before


def test_a_run_that_diverges_leaves_the_old_one_whole(train_briefly, scenes, run, monkeypatch):
    before, again = contents(run), ("--data", scenes / "masks", "--overwrite", "--out", run)
    factors, loss = iter([1, torch.nan, torch.nan, 1, 1, 1]), objective.saliency_loss
    monkeypatch.setattr(objective, "saliency_loss", lambda *given: loss(*given) * next(factors))
    train_briefly(*again, "--save-every=1", fails="not finite at step 2")
    with_attempt = contents(run)
    assert before.items() < with_attempt.items()
    train_briefly(*again, fails="not finite at step 1")
    assert contents(run) == with_attempt
    train_briefly(*again)
    assert {path.name for path in run.iterdir()} == {name.partition("/")[0] for name in before}
    assert weight_bytes(run) != before["model.safetensors"]


def test_a_stopped_replacement_resumes_into_the_old_runs_place(
    command, train_briefly, scenes, run, signal_after, tmp_path
):
    train_briefly(*STAGED, "--data", scenes, "--out", fresh := tmp_path / "fresh")
    before = contents(run)
    signal_after(1)
    train_briefly(
        *STAGED, "--data", scenes, "--overwrite", "--out", run, fails="--resume", status=143
    )
    assert before.items() < contents(run).items()
    command("train", "--resume", "--out", run)
    assert weight_bytes(run) == weight_bytes(fresh)
    assert {path.name for path in run.iterdir()} == {path.name for path in fresh.iterdir()}
    assert settings(run / "stage2")["init"] == str(run / "stage1")


@pytest.mark.parametrize("fatal_move", [1, 4])
def test_a_crash_while_the_runs_change_places_loses_nothing(
    command, train_briefly, scenes, run, monkeypatch, fatal_move
):
    moves, rename = itertools.count(), Path.rename

    def rename_or_fail(path, target):
        if next(moves) == fatal_move:
            raise OSError("the power failed")
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", rename_or_fail)
    train_briefly(
        "--data", scenes / "masks", "--seed=5", "--overwrite", "--out", run, fails="power"
    )
    assert "from step 3" in command("train", "--resume", "--out", run)
    assert settings(run)["seed"] == 5
    assert not list(run.glob("replacement*"))


def test_nothing_of_the_users_is_deleted(train_briefly, scenes, rgbd_run, tmp_path):
    train_briefly("--data=demo", "--out", run := tmp_path / "run")
    shutil.copytree(rgbd_run, run / "stage1")
    for name in ("demo/notes.txt", "tensorboard/notes.txt"):
        (run / name).write_text("mine")
    mine = {
        name: item
        for name, item in contents(run).items()
        if "/" in name and not name.startswith("tensorboard/events")
    }
    train_briefly("--data", run / "demo/test", "--overwrite", "--out", run)
    assert mine.items() < contents(run).items()
    train_briefly(*STAGED, "--data", scenes, "--overwrite", "--out", run, fails="did not write")
    shutil.copy(run / "demo/test/images/0001.png", run / "demo/train/images/0000.png")
    train_briefly("--data=demo", "--overwrite", "--out", run, fails="is not the demo's own")
    assert load_model(run / "stage1").config.architecture == "wgi"
