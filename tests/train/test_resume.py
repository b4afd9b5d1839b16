import json
import shutil
import signal
import subprocess
import sys

import pytest

from fastsod.models import load_model
from fastsod.train.folder import RunFolder
from tests.runs import BRIEF, log_rows, losses, settings, weight_bytes

RECIPES = {
    "default": ["--average=0.9"],
    "dmsf-stage1": ["--recipe=dmsf-stage1", "--model=dmsf-lite"],
}
# Each strikes after step 5 of the real command, which then saves, or tries to, after step 6.
MISHAPS = {
    "kill -9 while saving": "os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)",
    "no room for a checkpoint": "resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, -1))",
    "no room at all": "resource.setrlimit(resource.RLIMIT_FSIZE, (0, -1))",
}
STRICKEN = """
import os, resource, signal
from fastsod.cli import main
from fastsod.train.logger import Logger

def add_step(self, position, *rest, add=Logger.add_step):
    add(self, position, *rest)
    if position.step == 5:
        {mishap}

Logger.add_step = add_step
main()
"""


@pytest.fixture(scope="module")
def arguments(scenes, unseen):
    data = [f"--data={scenes / name}" for name in ("masks", "depth")]
    return [*data, f"--val={unseen}", "--steps=8", "--val-every=3"]


@pytest.fixture(scope="module")
def unbroken(train_briefly, arguments, tmp_path_factory):
    runs = {recipe: tmp_path_factory.mktemp("unbroken") for recipe in RECIPES}
    for recipe, run in runs.items():
        train_briefly(*arguments, *RECIPES[recipe], "--out", run)
    return runs


def assert_same_run(run, expected):
    assert losses(run) == losses(expected)
    for name in ("model", "best"):
        assert weight_bytes(run, name) == weight_bytes(expected, name)
    for name in ("validation.jsonl", "scores.json"):
        assert (run / name).read_text() == (expected / name).read_text()
    assert {path.name for path in run.iterdir()} == {path.name for path in expected.iterdir()}


@pytest.mark.parametrize(
    ("recipe", "number"), [("default", signal.SIGINT), ("dmsf-stage1", signal.SIGTERM)]
)
def test_a_signal_saves_and_the_run_goes_on_exactly(
    command, train_briefly, arguments, unbroken, signal_after, tmp_path, recipe, number
):
    signal_after(4, number)
    train_briefly(
        *arguments, *RECIPES[recipe], "--out", tmp_path, fails="--resume", status=128 + number
    )
    assert "from step 5 of" in command("train", "--resume", "--out", tmp_path)
    assert_same_run(tmp_path, unbroken[recipe])


@pytest.mark.parametrize("mishap", MISHAPS)
def test_the_last_checkpoint_survives(train_briefly, arguments, unbroken, tmp_path, mishap):
    typed = [*arguments, *RECIPES["default"], f"--out={tmp_path}"]
    script = STRICKEN.format(mishap=MISHAPS[mishap])
    result = subprocess.run(
        [sys.executable, "-c", script, "train", *BRIEF, *typed], capture_output=True, text=True
    )
    assert result.returncode == (-signal.SIGKILL if "kill" in mishap else 1)
    assert "Traceback" not in result.stderr
    assert "kill" in mishap or str(tmp_path) in result.stderr
    load_model(tmp_path)
    assert "from step 3 of" in train_briefly(*typed, "--resume")
    assert_same_run(tmp_path, unbroken["default"])


def test_both_stages_resume_from_another_folder(
    command, train_briefly, scenes, signal_after, tmp_path, monkeypatch
):
    monkeypatch.chdir(scenes)
    staged = ["--recipe=dmsf", "--model=dmsf-lite", "--data=masks", "--data=depth", "--data=both"]
    train_briefly(*staged, "--out", tmp_path / "unbroken")
    signal_after(1)
    train_briefly(*staged, "--out", tmp_path / "run", fails="Stopped", status=143)
    monkeypatch.chdir(tmp_path)
    signal_after(1)
    command("train", "--resume", "--out=run", fails="Stopped", status=143)
    assert [len(log_rows(tmp_path / "run" / name)) for name in ("stage1", "stage2")] == [3, 2]
    command("train", "--resume", "--out=run")
    assert weight_bytes(tmp_path / "run") == weight_bytes(tmp_path / "unbroken")


def test_a_finished_run_can_be_lengthened(command, rgb_run, tmp_path):
    shutil.copytree(rgb_run, run := tmp_path / "run")
    command("train", "--resume", "--out", run)
    assert weight_bytes(run) == weight_bytes(rgb_run)
    command("train", "--resume", "--steps=5", "--out", run)
    assert [row["step"] for row in log_rows(run)] == list("12345")


def test_resuming_refuses_to_become_another_run(command, scenes, rgb_run, tmp_path):
    command("train", "--resume", "--seed=4", "--out", rgb_run, fails="has seed = 0, not 4")
    command("train", "--resume", "--data", scenes / "masks", "--out", rgb_run, fails="data differ")
    command("train", "--resume", "--out", tmp_path, fails="no run to resume")


def test_overwriting_replaces_the_run_and_nothing_else(train_briefly, scenes, rgbd_run, tmp_path):
    shutil.copytree(rgbd_run, run := tmp_path / "run")
    (run / "notes.txt").write_text("mine")
    train_briefly("--data=nowhere", "--overwrite", "--out", run, fails="nowhere")
    again = ("--data", scenes / "both", "--overwrite", "--out", run)
    train_briefly(*again, "--init", run, fails="would delete")
    assert weight_bytes(run) == weight_bytes(rgbd_run)
    train_briefly(*again)
    assert load_model(run).config.architecture == "dmsf"
    assert not (run / "best.safetensors").exists()
    assert (run / "notes.txt").read_text() == "mine"


def test_another_programs_folder_is_never_overwritten(train_briefly, scenes, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "bert"}))
    for option in ("--overwrite", "--resume"):
        train_briefly("--data", scenes / "both", option, "--out", tmp_path, fails="not empty")


def test_two_trainers_cannot_share_a_folder(command, rgb_run):
    with RunFolder(rgb_run).locked():
        command("train", "--resume", "--out", rgb_run, fails="another process is training")


@pytest.mark.parametrize("option", ["--init=bundled", "--steps=2", "--precision=fp16"])
def test_options_that_resuming_ignores_stay_out_of_the_record(command, rgb_run, tmp_path, option):
    shutil.copytree(rgb_run, run := tmp_path / "run")
    command("train", "--resume", option, "--out", run)
    command("train", "--recipe", run / "config.json", "--out", tmp_path / "again")
    assert weight_bytes(tmp_path / "again") == weight_bytes(run) == weight_bytes(rgb_run)


def test_a_stage_that_is_over_keeps_its_own_length(command, train_briefly, scenes, tmp_path):
    train_briefly("--recipe=dmsf", "--model=dmsf-lite", "--data", scenes, "--out", tmp_path)
    command("train", "--resume", "--steps=2", "--out", tmp_path)
    assert settings(tmp_path)["steps"] == 3
    command("train", "--resume", "--recipe=dmsf", "--steps=4", "--out", tmp_path)
    assert "steps" not in settings(tmp_path)
    assert [stage["steps"] for stage in settings(tmp_path)["stages"]] == [3, 4]
    assert [len(log_rows(tmp_path / name)) for name in ("stage1", "stage2")] == [3, 4]


@pytest.mark.parametrize("delimiter", [",", ";"])
def test_a_log_that_a_spreadsheet_saved_again_goes_on(command, rgb_run, tmp_path, delimiter):
    shutil.copytree(rgb_run, run := tmp_path / "run")
    saved = (run / "log.csv").read_text().replace(",", delimiter).strip()
    (run / "log.csv").write_text(saved, "utf-8-sig", newline="\r\n")
    command("train", "--resume", "--steps=4", "--out", run)
    *old, new = (run / "log.csv").read_text().splitlines()
    assert (old, new[:2]) == (saved.splitlines(), "4,")
