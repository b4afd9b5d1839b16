"""Saliency maps and masks for tests."""

import numpy as np
import torch

from fastsod.ops.samples import metrics_arguments


def soft_scene(height, width, seed=0):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return tuple(images[0].numpy() for images in metrics_arguments(1, height, width))


def awkward_pairs():
    """Small cases that reach each special rule, and a few large ones."""
    random = np.random.default_rng(0)
    pairs = [soft_scene(48, 64), soft_scene(71, 33, seed=1)]
    for height, width in [(1, 2), (2, 1), (1, 40), (5, 7), (23, 37)]:
        size = (height, width)
        preds = [random.integers(*levels, size, np.uint8) for levels in [(0, 256), (3, 39), (0, 2)]]
        preds += [np.full(size, level, np.uint8) for level in (0, 90, 255)]
        masks = [random.random(size) < share for share in (0, 0.03, 0.5, 1)]
        masks.append(np.arange(height * width).reshape(size) == height * width - 1)
        pairs += [(pred, mask) for pred in preds for mask in masks]
    for size in [(6, 700), (700, 6)]:  # Distances past the kernels' limit of 255.
        mask = np.zeros(size, bool)
        mask[2:5, 2:5] = True
        pairs.append((random.integers(0, 256, size, np.uint8), mask))
    return pairs
