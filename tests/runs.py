"""Short training runs, and reading what they leave."""

import csv
import json

from safetensors.torch import load_file

SMALL = ["--device=cpu", "--image-size=64", "--batch-size=2", "--steps=3"]
BRIEF = [*SMALL, "--no-pretrained", "--backbone=lcnet_035"]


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
