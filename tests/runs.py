"""Short training runs, and reading what they leave."""

import csv
import json
import subprocess
import sys

from safetensors.torch import load_file

SMALL = ["--device=cpu", "--image-size=64", "--batch-size=2", "--steps=3"]
BRIEF = [*SMALL, "--no-pretrained", "--backbone=lcnet_035"]


def launch(module, *arguments):
    """Under torchrun, in two processes. Returns what they print."""
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    command = [*launcher, "-m", module, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout


def log_rows(run):
    return list(csv.DictReader((run / "log.csv").read_text().splitlines()))


def losses(run):
    return [{name: row[name] for name in row if name != "seconds"} for row in log_rows(run)]


def settings(run):
    return json.loads((run / "config.json").read_text())


def weights(run, name="model"):
    return load_file(run / f"{name}.safetensors")


def weight_bytes(run, name="model"):
    return (run / f"{name}.safetensors").read_bytes()
