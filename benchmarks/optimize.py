"""A training step of other people's networks after `fastsod.optimize`, beside eager channels-last.

python -m benchmarks.optimize [--models NAME...]
"""

import argparse
import copy
import time

import timm
import torch

import fastsod
from benchmarks.networks import PRECISIONS, check_training, milliseconds, training_step
from benchmarks.user_networks import UNet
from fastsod.native.extensions import keep_freed_memory

BATCH, SIDE = 8, 224
TARGETS = {"unet": 1.5, "mobilenetv3_large_100": 1.5, "efficientnet_b0": 1.5, "resnet50": 1.2}
OTHERS = ["resnet18", "mobilenetv2_100", "regnety_004", "densenet121", "convnext_atto", "pvt_v2_b0"]


def seconds_to_optimize(model):
    """`optimize` and the tracing of the first call, on an input too small to count."""
    small, start = torch.rand(2, 3, 32, 32), time.perf_counter()
    fastsod.optimize(model)(small)
    return time.perf_counter() - start


def row(name):
    plain = UNet() if name == "unet" else timm.create_model(name)
    plain = plain.to(memory_format=torch.channels_last)
    inputs = [torch.rand(BATCH, 3, SIDE, SIDE).contiguous(memory_format=torch.channels_last)]
    cells, target = [name, f"{seconds_to_optimize(copy.deepcopy(plain)):.2f}"], TARGETS.get(name, 1)
    for precision in PRECISIONS:
        ways = {"ours": fastsod.optimize(copy.deepcopy(plain)), "eager": copy.deepcopy(plain)}
        check_training(*ways.values(), inputs, precision)
        steps = {way: training_step(model, inputs, precision) for way, model in ways.items()}
        ours, eager = milliseconds(steps, 5).values()
        verdict = "" if eager / ours >= target else " **missed**"
        cells += [f"{ours:,.0f}", f"{eager:,.0f}", f"{eager / ours:.2f}×{verdict}"]
    return [*cells, f"{target}×"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--models", nargs="+", default=[*TARGETS, *OTHERS], help="unet, or timm's")
    names = parser.parse_args().models
    keep_freed_memory()
    torch.manual_seed(0)
    columns = "".join(f" {precision}, ms | Eager, ms | Speed-up |" for precision in PRECISIONS)
    print(f"| Model | `optimize`, s |{columns} Target |\n|---|{'--:|' * (2 + 3 * len(PRECISIONS))}")
    for name in names:
        print(f"| {' | '.join(row(name))} |", flush=True)


if __name__ == "__main__":
    main()
