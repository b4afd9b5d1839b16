"""Training batches: stacked by threads on the host, and augmented on the device."""

import itertools
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fastsod.data.augment import Augmentation, paste_objects, recolour, resample, sampling_grid
from fastsod.data.decoding import Values
from fastsod.data.order import SampleOrder
from fastsod.data.store import Store
from fastsod.support.threads import map_in_threads


class Batch(NamedTuple):
    """Rows run from mask only, through both, to depth only.

    A label is None if the step's whole batch lacks it, and has no rows if only this part does.
    """

    image: Tensor  # (B, 3, S, S) in [0, 1]
    mask: Tensor | None  # (M, 1, S, S) in [0, 1], for the first M rows
    depth: Tensor | None  # (D, 1, S, S) in [0, 1], near high, for the last D rows
    valid: Tensor | None  # like depth, bool
    seed: int  # for the network's own draws


class Stacked(NamedTuple):
    """A part of a batch on the host, before augmentation."""

    colour: Tensor  # (B, S, S, 4) uint8
    nearness: Tensor | None  # (D, S, S)
    valid: Tensor | None  # like nearness, only if there are holes
    views: Tensor
    mask_count: int | None
    seed: int
    colours: Tensor
    pastes: Tensor  # for the rows without depth, which a pasted object would make wrong


@dataclass(frozen=True)
class Batches:
    """Each step's batch is dealt into `part_count` parts, of which this process takes `parts`."""

    order: SampleOrder
    store: Store
    augmentation: Augmentation
    side: int
    device: torch.device
    parts: Sequence[int] = (0,)
    part_count: int = 1

    def _stacked(self, arrays: Sequence[Values], dtype: torch.dtype, *width: int) -> Tensor:
        shape = (len(arrays), self.store.side, self.store.side, *width)
        stacked = torch.empty(shape, dtype=dtype, pin_memory=self.device.type == "cuda")
        for row, values in zip(stacked.numpy(), arrays, strict=True):
            row[...] = values
        return stacked

    def stack(self, step: int, part: int) -> Stacked:
        whole = self.order(step)
        random = np.random.default_rng([*self.order.seed, 3, step])
        views = self.augmentation.random_views(len(whole), random)[part :: self.part_count]
        seed = int(random.integers(2**31)) + part
        colours, pastes = (
            torch.from_numpy(draw(len(whole), random)[part :: self.part_count].copy())
            for draw in (self.augmentation.random_colours, self.augmentation.random_pastes)
        )
        samples = whole[part :: self.part_count]
        decoded = [self.store[sample] for sample in samples]
        depths = [item for item in decoded if item.nearness is not None]
        nearness = valid = None
        if whole[-1].depth is not None:
            nearness = self._stacked([np.asarray(item.nearness) for item in depths], torch.float32)
        if any(item.valid is not None for item in depths):
            planes = [np.array(True) if item.valid is None else item.valid for item in depths]
            valid = self._stacked(planes, torch.bool)
        return Stacked(
            self._stacked([item.colour for item in decoded], torch.uint8, 4),
            nearness,
            valid,
            torch.from_numpy(views.copy()),
            None if whole[0].mask is None else sum(item.mask is not None for item in samples),
            seed,
            colours,
            pastes[: len(samples) - len(depths)],
        )

    def augment(self, stacked: Stacked) -> Batch:
        def moved(tensor: Tensor) -> Tensor:
            return tensor.to(self.device, non_blocking=True)

        grid = sampling_grid(moved(stacked.views), self.side)
        colour = moved(stacked.colour).permute(0, 3, 1, 2)
        colour = resample(colour[:, :3] if stacked.mask_count is None else colour, grid).div_(255)
        paste_objects(colour[: len(stacked.pastes)], stacked.pastes)
        image = colour[:, :3]
        if self.augmentation.colour:
            image = recolour(image, moved(stacked.colours))
        mask = None if stacked.mask_count is None else colour[: stacked.mask_count, 3:]
        depth = valid = None
        if stacked.nearness is not None:
            grid = grid[len(grid) - len(stacked.nearness) :]
            depth = resample(moved(stacked.nearness)[:, None], grid)
            valid = torch.ones_like(depth, dtype=torch.bool)
            if stacked.valid is not None:
                valid = resample(moved(stacked.valid)[:, None], grid) > 0.5
        return Batch(image, mask, depth, valid, stacked.seed)

    def stream(self, first_step: int) -> Generator[list[Batch], None, None]:
        """This process's parts of each step's batch, without end."""
        wanted = ((step, part) for step in itertools.count(first_step) for part in self.parts)
        stacks = map_in_threads(lambda place: self.stack(*place), wanted, ahead=2)
        while True:
            yield [self.augment(next(stacks)) for _ in self.parts]
