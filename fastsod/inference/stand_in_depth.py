"""What an RGB-D network is given in place of real depth, to find out how much it gains from it."""

import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np

from fastsod.inference.predictor import Predictor
from fastsod.runtime.step import Floats
from fastsod.support.weight_paths import BUNDLED

StandIn = Callable[[Path, int], Floats]  # from a photo and the network's side to a map in [0, 1]


def zeros(photo: Path, side: int) -> Floats:
    return np.zeros((side, side), np.float32)


def noise(photo: Path, side: int) -> Floats:
    """Uniform, and seeded by the photo's name, so that every run and process draws the same."""
    seed = zlib.crc32(ascii(photo.stem).encode())
    return np.random.default_rng(seed).random((side, side), np.float32)


def open_stand_in(name: str, device: str, precision: str) -> StandIn:
    """`name` is "zeros", "noise", "estimate", or the weights that are to estimate it."""
    if name in ("zeros", "noise"):
        return zeros if name == "zeros" else noise
    estimator = Predictor(BUNDLED if name == "estimate" else name, device, precision)
    estimator.check_trained("depth")
    return lambda photo, _: estimator.estimate_depth(photo)
