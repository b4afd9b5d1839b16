"""Training batches: stacked by threads on the host, and augmented on the device."""

import itertools
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fastsod.data.augment import Augmentation, Draws
from fastsod.data.decoding import Values
from fastsod.data.order import SampleOrder
from fastsod.data.store import Store
from fastsod.data.warping import to_device
from fastsod.support.threads import map_in_threads


class Batch(NamedTuple):
    """Rows run from mask only, through both, to depth only.

    A label is None if the step's whole batch lacks it, and has no rows if only this part does.
    """

    image: Tensor  # (B, 3, S, S) in [0, 1]
    mask: Tensor | None  # (M, 1, S, S) in [0, 1], for the first M rows
    depth: Tensor | None  # (D, 1, S, S) in [0, 1], near high, for the last D rows
    valid: Tensor | None  # like depth, bool
    seed: int | None  # for the network's own draws


class Stacked(NamedTuple):
    """A part of a batch on the host, before augmentation."""

    colour: Tensor  # (B, S, S, 4) uint8
    nearness: Tensor | None  # (D, S, S)
    valid: Tensor | None  # like nearness, only if there are holes
    draws: Draws
    mask_count: int | None
    seed: int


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
    depth_is_input: bool = False  # Every row then has depth, which is zeros where none is known.

    def _stacked(self, arrays: Sequence[Values], dtype: torch.dtype, *width: int) -> Tensor:
        shape = (len(arrays), self.store.side, self.store.side, *width)
        stacked = torch.empty(shape, dtype=dtype, pin_memory=self.device.type == "cuda")
        for row, values in zip(stacked.numpy(), arrays, strict=True):
            row[...] = values
        return stacked

    def stack(self, step: int, part: int) -> Stacked:
        whole = self.order(step)
        random = np.random.default_rng([*self.order.seed, 3, step])
        draw_views, *later_draws = self.augmentation.drawers()
        drawn = [draw_views(len(whole), random)]
        seed = int(random.integers(2**31)) + part
        drawn += [draw(len(whole), random) for draw in later_draws]
        draws = Draws(*(rows[part :: self.part_count].copy() for rows in drawn))
        samples = whole[part :: self.part_count]
        decoded = [self.store[sample] for sample in samples]
        depths = [item for item in decoded if item.nearness is not None]
        nearness = valid = None
        if self.depth_is_input:
            planes = [np.zeros(()) if item.nearness is None else item.nearness for item in decoded]
            nearness = self._stacked(planes, torch.float32)
            places = range(part, len(whole), self.part_count)
            for row, place in list(zip(nearness.numpy(), places, strict=True))[
                len(places) - len(depths) :
            ]:
                self.augmentation.degrade_depth(row, [*self.order.seed, 4, step, place])
        elif whole[-1].depth is not None:
            nearness = self._stacked([np.asarray(item.nearness) for item in depths], torch.float32)
        if not self.depth_is_input and any(item.valid is not None for item in depths):
            known = [np.array(True) if item.valid is None else item.valid for item in depths]
            valid = self._stacked(known, torch.bool)
        return Stacked(
            self._stacked([item.colour for item in decoded], torch.uint8, 4),
            nearness,
            valid,
            draws.for_rows_without_depth(0 if self.depth_is_input else len(samples) - len(depths)),
            sum(item.has_saliency for item in samples) if whole[0].has_saliency else None,
            seed,
        )

    def augment(self, stacked: Stacked) -> Batch:
        colour = to_device(stacked.colour, self.device).permute(0, 3, 1, 2)
        depth, valid = (
            None if planes is None else to_device(planes, self.device)[:, None]
            for planes in (stacked.nearness, stacked.valid)
        )
        maps = self.augmentation.apply(colour, depth, valid, stacked.draws, self.side)
        mask = None if stacked.mask_count is None else maps["mask"][: stacked.mask_count]
        return Batch(maps["image"], mask, maps.get("depth"), maps.get("valid"), stacked.seed)

    def stream(self, first_step: int) -> Generator[list[Batch], None, None]:
        """This process's parts of each step's batch, without end."""
        wanted = ((step, part) for step in itertools.count(first_step) for part in self.parts)
        stacks = map_in_threads(lambda place: self.stack(*place), wanted, ahead=2)
        while True:
            yield [self.augment(next(stacks)) for _ in self.parts]
