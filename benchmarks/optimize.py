"""A training step of other people's networks after `fastsod.optimize`, beside eager channels-last.

python -m benchmarks.optimize [--models NAME...]
"""

import copy
import itertools

import timm
import torch

import fastsod
from benchmarks.networks import PRECISIONS, check_training, training_step
from benchmarks.rows import argument_parser, beside_the_fastest, milliseconds, report
from benchmarks.user_networks import UNet
from fastsod.native.extensions import keep_freed_memory

BATCH, SIDE = 8, 224
TARGETS = {"unet": 1.5, "mobilenetv3_large_100": 1.5, "efficientnet_b0": 1.5, "resnet50": 1.2}
OTHERS = ["resnet18", "mobilenetv2_100", "regnety_004", "densenet121", "convnext_atto", "pvt_v2_b0"]


def rows(names):
    keep_freed_memory()
    torch.manual_seed(0)
    inputs = [torch.rand(BATCH, 3, SIDE, SIDE).contiguous(memory_format=torch.channels_last)]
    for name, precision in itertools.product(names, PRECISIONS):
        plain = UNet() if name == "unet" else timm.create_model(name)
        plain = plain.to(memory_format=torch.channels_last)
        ways = {"ours": fastsod.optimize(copy.deepcopy(plain)), "eager": plain}
        check_training(*ways.values(), inputs, precision)
        steps = {way: training_step(model, inputs, precision) for way, model in ways.items()}
        times = milliseconds(steps, 5)
        yield beside_the_fastest(f"{name}, {precision}", times, TARGETS.get(name, 1))


if __name__ == "__main__":
    parser = argument_parser(__doc__)
    parser.add_argument("--models", nargs="+", default=[*TARGETS, *OTHERS], help="unet, or timm's")
    options = parser.parse_args()
    report("optimize", rows(options.models), options.json)
