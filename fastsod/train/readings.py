"""Losses on their way from the device, read a few steps late so that it always has work queued."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from fastsod.train.checkpoint import Position

STEPS_AHEAD = 2  # that the host may be of a GPU


class Reading(NamedTuple):
    position: Position
    rate: float
    losses: list[list[float]]  # for each of the step's updates


class Readings:
    def __init__(self) -> None:
        self._pending: deque[tuple[Position, float, Tensor, torch.cuda.Event | None]] = deque()

    def add(self, position: Position, rate: float, losses: Sequence[Tensor]) -> None:
        stacked, arrival = torch.stack(list(losses)), None
        if stacked.is_cuda:
            stacked = stacked.to("cpu", non_blocking=True)
            arrival = torch.cuda.current_stream(losses[0].device).record_event()
        self._pending.append((position, rate, stacked, arrival))

    def take(self, waits_for_all: bool) -> Iterator[Reading]:
        while self._pending:
            position, rate, losses, arrival = self._pending[0]
            if arrival is not None:
                if not waits_for_all and len(self._pending) <= STEPS_AHEAD:
                    return
                arrival.synchronize()
            self._pending.popleft()
            yield Reading(position, rate, losses.tolist())
