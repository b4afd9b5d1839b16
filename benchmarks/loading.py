"""The time of a training sample on one core, beside the usual PIL and torchvision pipeline.

python -m benchmarks.loading DATASET...
"""

import math
import os
import random
import time
from pathlib import Path

import torch
from PIL import Image
from torch.utils.data import default_collate
from torchvision.transforms import functional as TF

from benchmarks.rows import Row, argument_parser, report
from fastsod.data import LabelOptions
from fastsod.data.augment import Augmentation
from fastsod.data.batches import Batches
from fastsod.data.dataset import open_dataset
from fastsod.data.layout import locate
from fastsod.data.order import SampleOrder
from fastsod.data.store import Store
from fastsod.native.extensions import keep_freed_memory

SIDE, LARGEST_SIDE, BATCH_SIZE, STEPS, ROUNDS = 224, 272, 10, 30, 5
WAYS = [f"{cache}, {part}" for cache in ("cached", "uncached") for part in ("host", "all")]


def usual_sample(sample):
    """DMSF-Net's augmentation, as the field's `Dataset` classes write it."""
    side, flips = random.randint(SIDE, LARGEST_SIDE), random.random() < 0.5
    top, left = (random.randint(0, side - SIDE) for _ in range(2))
    tensors = []
    for path, mode in ((sample.image, "RGB"), (sample.mask, "L"), (sample.depth, "L")):
        if path is not None:
            picture = TF.resize(Image.open(path).convert(mode), [side, side])
            picture = TF.crop(picture, top, left, SIDE, SIDE)
            tensors.append(TF.to_tensor(TF.hflip(picture) if flips else picture))
    return tensors


def ways(samples):
    order = SampleOrder(samples, BATCH_SIZE, [0])
    yield lambda step: default_collate([usual_sample(sample) for sample in order(step)])
    for cache in (math.inf, 0):
        store = Store(samples, LARGEST_SIDE, "bilinear", cache)
        augmentation = Augmentation(LARGEST_SIDE / SIDE, 0, True)
        batches = Batches(order, store, augmentation, SIDE, torch.device("cpu"))
        yield lambda step, batches=batches: batches.stack(step, 0)
        yield lambda step, batches=batches: batches.augment(batches.stack(step, 0))


def milliseconds_a_sample(load):
    start = time.perf_counter()
    for step in range(1, STEPS + 1):
        load(step)
    return 1000 * (time.perf_counter() - start) / (STEPS * BATCH_SIZE)


def rows(folders):
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    torch.set_num_threads(1)
    keep_freed_memory()
    for folder in folders:
        loads = list(ways(open_dataset(locate(folder, "image"), LabelOptions(), []).samples))
        rounds = [[milliseconds_a_sample(load) for load in loads] for _ in range(ROUNDS)]
        usual, *ours = torch.tensor(rounds).median(dim=0).values.tolist()
        for way, ms in zip(WAYS, ours, strict=True):
            work = f"{'/'.join(folder.parts[-2:])}, {way}"
            yield Row(work, ms, "ms", "PIL and torchvision", usual, 2)


if __name__ == "__main__":
    parser = argument_parser(__doc__)
    parser.add_argument("datasets", type=Path, nargs="+")
    options = parser.parse_args()
    report("loading", rows(options.datasets), options.json)
