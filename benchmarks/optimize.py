"""A training step of other people's networks after `fastsod.optimize`, beside eager channels-last.

python -m benchmarks.optimize [--models NAME...]
"""

import argparse
import copy
import time
from itertools import pairwise

import timm
import torch
from torch import nn
from torch.nn import functional as F

import fastsod
from benchmarks.networks import PRECISIONS, check_training, milliseconds, training_step
from fastsod.native.extensions import keep_freed_memory

BATCH, SIDE = 8, 224
TARGETS = {"unet": 1.5, "mobilenetv3_large_100": 1.5, "efficientnet_b0": 1.5, "resnet50": 1.2}
OTHERS = ["resnet18", "mobilenetv2_100", "regnety_004", "densenet121", "convnext_atto", "pvt_v2_b0"]


def double_conv(inputs, outputs):
    return nn.Sequential(
        *(
            nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
            nn.BatchNorm2d(outputs),
            nn.ReLU(True),
        ),
        *(
            nn.Conv2d(outputs, outputs, 3, padding=1, bias=False),
            nn.BatchNorm2d(outputs),
            nn.ReLU(True),
        ),
    )


class UNet(nn.Module):
    def __init__(self, widths=(32, 64, 128, 256)):
        super().__init__()
        self.down = nn.ModuleList(map(double_conv, (3, *widths), widths))
        pairs = reversed(list(pairwise(widths)))
        self.up = nn.ModuleList(double_conv(fine + coarse, fine) for fine, coarse in pairs)
        self.head = nn.Conv2d(widths[0], 1, 1)

    def forward(self, x):
        skips = []
        for block in self.down:
            skips.append(x := block(F.max_pool2d(x, 2) if skips else x))
        for block, skip in zip(self.up, skips[-2::-1], strict=True):
            x = block(torch.cat([skip, F.interpolate(x, scale_factor=2, mode="bilinear")], 1))
        return self.head(x)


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
