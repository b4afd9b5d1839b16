"""Training batches that mix photos with masks, with depth, and with both."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fastsod.data import images
from fastsod.data.augment import LARGEST_ZOOM, apply_views, random_views
from fastsod.data.dataset import Sample
from fastsod.errors import InputError
from fastsod.progress import progress
from fastsod.threads import map_in_threads

CACHE_BYTES = 4 * 2**30
BYTES_PER_PIXEL = 12  # RGB and mask at one byte, depth and validity at four
LARGEST_DEPTH_ONLY_SHARE = 0.2  # of a batch that also has masks: saliency is the aim


class Batch(NamedTuple):
    """Rows run from mask only, through both, to depth only. A label that no row has is None."""

    samples: Sequence[Sample]
    image: Tensor  # (B, 3, S, S) in [0, 1]
    mask: Tensor | None  # (M, 1, S, S) in [0, 1], for the first M rows
    depth: Tensor | None  # (D, 1, S, S) in [0, 1], near high, for the last D rows
    valid: Tensor | None  # like depth, bool


class _Decoded(NamedTuple):
    image: NDArray[np.uint8]  # (S, S, 3)
    mask: NDArray[np.uint8] | None  # (S, S, 1)
    depth: NDArray[np.float32] | None  # (S, S, 2): nearness, validity


def _endless_shuffle(samples: Sequence[Sample], random: np.random.Generator) -> Iterator[Sample]:
    while samples:
        yield from (samples[index] for index in random.permutation(len(samples)))


class Batches:
    """An endless, seeded stream of augmented batches.

    Every batch mixes the sources in the same proportion. Alternating between them would leave
    BatchNorm with running statistics that fit neither.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        batch_size: int,
        side: int,
        resampling: str,
        seed: int,
        device: torch.device,
    ) -> None:
        self.side, self.resampling, self.seed, self.device = side, resampling, seed, device
        self.stored_side = round(side * LARGEST_ZOOM)
        self.masked = [sample for sample in samples if sample.mask is not None]
        self.depth_only = [sample for sample in samples if sample.mask is None]
        self.depth_only_count = batch_size if self.depth_only else 0
        if self.masked and self.depth_only:
            if batch_size < 2:
                raise InputError(
                    "mixing masks with depth-only data needs a --batch-size of 2 or more"
                )
            share = min(len(self.depth_only) / len(samples), LARGEST_DEPTH_ONLY_SHARE)
            self.depth_only_count = max(1, int(share * batch_size))
        self.masked_count = batch_size - self.depth_only_count

        cached = samples[: CACHE_BYTES // (BYTES_PER_PIXEL * self.stored_side**2)]
        decoded = progress(map_in_threads(self._decode, cached), "Reading", len(cached))
        self.cache = dict(zip(cached, decoded, strict=True))

    def _decode(self, sample: Sample) -> _Decoded:
        def stored(values: NDArray[Any]) -> NDArray[Any]:
            return images.resize(values, self.stored_side, self.resampling)

        photo = images.read_photo(sample.image)
        mask = depth = None
        if sample.mask is not None:
            mask = stored(images.read_mask(sample.mask) * np.uint8(255))[..., None]
        if (planes := sample.read_depth()) is not None:
            size = (photo.shape[0], photo.shape[1])
            images.check_same_orientation(planes.valid.shape, sample.depth, size, sample.image)
            depth = np.stack([stored(plane.astype(np.float32)) for plane in planes], axis=-1)
        return _Decoded(stored(photo), mask, depth)

    def _fetch(self, sample: Sample) -> tuple[Sample, _Decoded]:
        return sample, self.cache.get(sample) or self._decode(sample)

    def _augmented(self, maps: Sequence[NDArray[Any] | None], views: Tensor) -> Tensor | None:
        rows = [row for row, values in enumerate(maps) if values is not None]
        if not rows:
            return None
        stacked = torch.from_numpy(np.stack([values for values in maps if values is not None]))
        stacked = stacked.to(self.device, non_blocking=True).permute(0, 3, 1, 2)
        scaled = stacked / 255 if stacked.dtype == torch.uint8 else stacked
        return apply_views(scaled, views[rows[0] : rows[-1] + 1], self.side)

    def _order(self) -> Iterator[Sample]:
        """The samples of batch after batch, each batch in the row order of `Batch`."""
        masked = _endless_shuffle(self.masked, np.random.default_rng([self.seed, 0]))
        depth_only = _endless_shuffle(self.depth_only, np.random.default_rng([self.seed, 1]))
        while True:
            chosen = itertools.islice(masked, self.masked_count)
            yield from sorted(chosen, key=lambda sample: sample.depth is not None)
            yield from itertools.islice(depth_only, self.depth_only_count)

    def __iter__(self) -> Iterator[Batch]:
        size = self.masked_count + self.depth_only_count
        fetched = map_in_threads(self._fetch, self._order(), ahead=2 * size)
        random = np.random.default_rng([self.seed, 2])
        while True:
            samples, decoded = zip(*itertools.islice(fetched, size), strict=True)
            views = random_views(size, random).to(self.device, non_blocking=True)
            image, mask, depth = (
                self._augmented(maps, views) for maps in zip(*decoded, strict=True)
            )
            assert image is not None
            nearness, valid = (None, None) if depth is None else (depth[:, :1], depth[:, 1:] > 0.5)
            yield Batch(samples, image, mask, nearness, valid)
