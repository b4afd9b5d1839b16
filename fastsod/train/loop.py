"""The training loop."""

import math
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing

import torch
from torch import Tensor

from fastsod.data.batches import Batch
from fastsod.metrics import SaliencyMetrics
from fastsod.models import save_model
from fastsod.support.errors import FastsodError, InputError, StoppedError, name_some
from fastsod.support.progress import print_above_bars, progress_bar
from fastsod.train.checkpoint import Position, save_checkpoint
from fastsod.train.config import TrainConfig
from fastsod.train.folder import RunFolder
from fastsod.train.generators import restoring_generators
from fastsod.train.logger import Logger
from fastsod.train.objective import LOSS_NAMES
from fastsod.train.optimiser import schedule
from fastsod.train.readings import Readings
from fastsod.train.signals import stop_requests
from fastsod.train.sources import Sources
from fastsod.train.trainer import Trainer
from fastsod.train.updates import Update
from fastsod.train.validator import Validator

SECONDS_BETWEEN_SAVES = 300
BAR_FORMAT = "{l_bar}{bar}| {elapsed}<{remaining}{postfix}"


def share_done(config: TrainConfig, position: Position, steps_ahead: float = 0) -> float:
    """How far a run is towards the nearer of its two limits, or will be in some steps."""
    seconds = position.seconds * (1 + steps_ahead / max(position.step, 1))
    by_steps = (position.step + steps_ahead) / (config.steps or math.inf)
    return max(by_steps, seconds / 60 / (config.minutes or math.inf))


def is_finished(config: TrainConfig, position: Position) -> bool:
    # A time limit is a ceiling: stop if one more step would pass it.
    return share_done(config, position, steps_ahead=1) > 1


class Loop:
    def __init__(
        self,
        trainer: Trainer,
        updates: Sequence[Update],
        sources: Sources,
        folder: RunFolder,
        position: Position,
    ) -> None:
        self.trainer, self.updates, self.sources, self.folder = trainer, updates, sources, folder
        self.config, self.processes = trainer.config, trainer.processes
        self.position, self.saved_at = position, time.monotonic()
        self.fingerprint = sources.fingerprint()
        self.readings, self.last_losses = Readings(), dict[str, float]()
        self.logger: Logger | None = None

    def _read_losses(self, waits_for_all: bool = False) -> None:
        """Log the steps whose losses have come. Raises for one that was not finite."""
        for position, rate, by_update in self.readings.take(waits_for_all):
            for update, means in zip(self.updates, by_update, strict=True):
                if not all(map(math.isfinite, means)):
                    batch = update.batches.order(position.step)
                    raise FastsodError(
                        f"the loss or its gradient is not finite at step {position.step}, on "
                        f"{name_some([sample.image for sample in batch], most=64)}; "
                        "check those files, or lower --learning-rate"
                    )
                named = zip(LOSS_NAMES, means, strict=True)
                self.last_losses |= {name: mean for name, mean in named if name in update.losses}
            if self.logger is not None:
                self.logger.add_step(position, rate, self.last_losses)

    def _save(self) -> None:
        self._read_losses(waits_for_all=True)
        if self.processes.leads and self.position.step:
            save_checkpoint(self.trainer, self.position, self.fingerprint, self.folder.checkpoint)
            save_model(self.trainer.result, self.folder.weights)
        self.saved_at = time.monotonic()

    def _is_due(self, every: int | None) -> bool:
        return every is not None and self.position.step > 0 and self.position.step % every == 0

    def _step(self, streams: Sequence[Iterator[list[Batch]]]) -> list[Tensor]:
        try:
            batches = [next(stream) for stream in streams]
        except InputError:  # A file beyond the cache is bad. No update has begun, so lose nothing.
            self._save()
            raise
        losses = [
            self.trainer.update(parts, update.losses)
            for update, parts in zip(self.updates, batches, strict=True)
        ]
        self.trainer.average(self.position.step + 1)
        return losses

    def _steps(self) -> Generator[None, None, None]:
        """Take the remaining steps, pausing before each, where the state can be saved."""
        start = time.monotonic() - self.position.seconds
        streams = [update.batches.stream(self.position.step + 1) for update in self.updates]
        done = min(1, share_done(self.config, self.position))
        bar = progress_bar("Training", 1, bar_format=BAR_FORMAT, initial=done)
        with bar, stop_requests() as received:
            while not is_finished(self.config, self.position):
                yield
                middle = share_done(self.config, self.position, steps_ahead=0.5)
                rate = schedule(self.trainer.optimiser, self.config, middle)
                losses = self._step(streams)
                # All processes must stop together, so they go by the leader's clock.
                own = [self.processes.leads * (time.monotonic() - start), len(received)]
                seconds, stops = self.processes.total(torch.tensor(own, dtype=torch.float64))
                self.position = Position(self.position.step + 1, float(seconds))
                self.readings.add(self.position, rate, losses)
                self._read_losses()
                bar.set_postfix({"step": self.position.step, **self.last_losses}, refresh=False)
                bar.update(min(1, share_done(self.config, self.position)) - bar.n)
                if stops:
                    self._save()
                    self.processes.wait()  # torchrun ends the others when one process leaves.
                    raise StoppedError(f"Stopped and saved at step {self.position.step}", received)

    def run(self, report: Callable[[str], None]) -> dict[str, SaliencyMetrics]:
        """Train until a limit of the config is reached. Returns the last validation's results."""
        if self.processes.leads:
            self.logger = Logger(self.folder, self.position.step)
            self.folder.scores.unlink(missing_ok=True)
        validator = Validator(
            self.trainer, self.sources, self.folder, self.logger, print_above_bars(report)
        )
        if self.config.init is not None and self.position.step == 0:
            validator.validate(0)
        device = self.trainer.placement.device
        with restoring_generators(device), closing(self._steps()) as pauses:
            for _ in pauses:
                is_overdue = time.monotonic() - self.saved_at > SECONDS_BETWEEN_SAVES
                validates = self._is_due(self.config.val_every)
                if validates or is_overdue or self._is_due(self.config.save_every):
                    self._save()
                if validates:
                    validator.validate(self.position.step)
        self._save()
        results = validator.validate(self.position.step)
        validator.compare_with_start(results)
        return results
