import json
import shutil
import subprocess
import sys

import pytest
from PIL import Image


@pytest.fixture
def masks(scenes, tmp_path):
    return shutil.copytree(scenes / "masks" / "masks", tmp_path / "masks")


def test_table_and_json(command, masks, tmp_path):
    Image.new("L", (8, 8)).save(masks / "empty.png")
    output = command(
        "eval", "--pred", masks, "--gt", masks, "--json", tmp_path / "new" / "scores.json"
    )
    scores = json.loads((tmp_path / "new" / "scores.json").read_text())
    assert set(scores) == {"mae", "s", "weighted_f", "count"} | {
        f"{rule}_{name}" for rule in ("max", "mean", "adp") for name in "fe"
    }
    assert [scores[name] for name in ("count", "mae", "s", "max_f")] == pytest.approx(
        [11, 0, 1, 10 / 11]
    )
    assert output.splitlines()[1].split()[:4] == ["11", "1.0000", "0.0000", "0.9091"]
    assert "Empty masks: 1." in output


def test_a_missing_prediction_is_named(command, scenes, masks):
    (masks / "0003.png").unlink()
    command(
        "eval",
        "--pred",
        masks,
        "--gt",
        scenes / "masks" / "masks",
        fails="no prediction for 0003.png",
    )


def test_scoring_does_not_import_torch(masks):
    arguments = ["-X", "importtime", "-m", "fastsod", "eval", "--pred", masks, "--gt", masks]
    result = subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, check=True
    )
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "numpy" in imported
    assert "torch" not in imported
