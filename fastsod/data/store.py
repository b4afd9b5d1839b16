"""Training samples decoded and resized to one size, and kept in memory while they fit."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fastsod.data import shrinking
from fastsod.data.dataset import Sample
from fastsod.data.photos import read_srgb
from fastsod.support.errors import noting, raise_problems
from fastsod.support.progress import progress
from fastsod.support.threads import map_in_threads


class Decoded(NamedTuple):
    colour: NDArray[np.uint8]  # (S, S, 4): RGB, then the saliency to learn, if there is one
    nearness: NDArray[np.float32] | None  # (S, S)
    valid: NDArray[np.bool_] | None  # (S, S), only if the depth has holes


def decode(sample: Sample, side: int, resampling: str) -> Decoded:
    resize = partial(shrinking.resize, side=side, resampling=resampling)
    photo = Image.fromarray(read_srgb(sample.image, least_side=side))
    pixels = np.frombuffer(bytearray(photo.tobytes("raw", "RGBX")), np.uint8)
    colour = pixels.reshape(photo.height, photo.width, 4)
    mask = read.salient * np.uint8(255) if (read := sample.read_mask()) else None
    if mask is not None and mask.shape == colour.shape[:2]:
        colour[..., 3], mask = mask, None  # A fourth channel is resized for free.
    colour = resize(colour)
    if mask is not None:
        colour[..., 3] = resize(mask)
    if sample.teacher is not None:
        taught = resize(np.asarray(Image.open(sample.teacher.path)))
        weight = sample.teacher.weight if sample.mask else 1
        colour[..., 3] = np.rint(weight * taught + (1 - weight) * colour[..., 3])
    if (depth := sample.read_depth()) is None:
        return Decoded(colour, None, None)
    valid = None if depth.valid.all() else resize(depth.valid * np.uint8(255)) > 127
    return Decoded(colour, resize(depth.nearness), valid)


def _decode_all(samples: Sequence[Sample], side: int, resampling: str) -> list[Decoded]:
    problems: list[str] = []

    def attempt(sample: Sample) -> Decoded | None:
        with noting(problems):
            return decode(sample, side, resampling)
        return None

    decoded = list(
        filter(None, progress(map_in_threads(attempt, samples), "Reading", len(samples)))
    )
    raise_problems(sorted(set(problems)))
    return decoded


class Store:
    """Decodes as many samples as fit `most_bytes` now, and the others whenever they are wanted."""

    def __init__(
        self, samples: Sequence[Sample], side: int, resampling: str, most_bytes: float
    ) -> None:
        self.side, self.resampling = side, resampling
        sizes = np.cumsum([(4 if sample.depth is None else 9) * side**2 for sample in samples])
        kept = samples[: int(np.searchsorted(sizes, most_bytes, side="right"))]
        self.kept = dict(zip(kept, _decode_all(kept, side, resampling), strict=True))

    def __getitem__(self, sample: Sample) -> Decoded:
        return self.kept.get(sample) or decode(sample, self.side, self.resampling)
