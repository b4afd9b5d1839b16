"""The training loop."""

import csv
import math
import time
from collections.abc import Iterable

import torch

from fastsod.data.batches import Batch
from fastsod.device import Placement
from fastsod.errors import FastsodError, name_some
from fastsod.models import Network, save_model
from fastsod.models.weights import WEIGHTS_NAME
from fastsod.progress import progress_bar
from fastsod.train.config import TrainConfig
from fastsod.train.objective import LOSS_NAMES, batch_losses
from fastsod.train.optimiser import create_optimiser, schedule

LOG_NAME = "log.csv"
SECONDS_BETWEEN_SAVES = 300
LARGEST_GRADIENT_NORM = 1.0


def _share_done(config: TrainConfig, steps: float, seconds: float) -> float:
    """How far a run is towards the nearer of its two limits."""
    return max(steps / (config.steps or math.inf), seconds / 60 / (config.minutes or math.inf))


def _step(
    model: Network, optimiser: torch.optim.Optimizer, batch: Batch, placement: Placement, step: int
) -> dict[str, float]:
    with placement.autocast():
        total, terms = batch_losses(model, batch)
    optimiser.zero_grad()
    total.backward()  # type: ignore[no-untyped-call]
    norm = torch.nn.utils.clip_grad_norm_(model.parameters(), LARGEST_GRADIENT_NORM, foreach=True)
    values = torch.stack([*terms.values(), norm]).tolist()
    if not all(map(math.isfinite, values)):
        files = name_some([sample.image for sample in batch.samples], most=16)
        raise FastsodError(
            f"the loss or its gradient is not finite at step {step}, on {files}; "
            "check those files, or lower --learning-rate"
        )
    optimiser.step()
    return dict(zip(terms, values, strict=False))


def fit(model: Network, batches: Iterable[Batch], config: TrainConfig, placement: Placement) -> int:
    """Train until a limit of `config` is reached, logging and saving in its run folder.

    Returns the number of steps taken.
    """
    optimiser = create_optimiser(model.train(), config.learning_rate, bool(config.pretrained))
    bar_format = "{l_bar}{bar}| {elapsed}<{remaining}{postfix}"
    start = last_save = time.monotonic()
    seconds = step_seconds = 0.0
    with (
        (config.out / LOG_NAME).open("w", newline="", buffering=1) as file,
        progress_bar("Training", 1, bar_format=bar_format) as bar,
    ):
        log = csv.DictWriter(file, ["step", "seconds", *LOSS_NAMES])
        log.writeheader()
        for step, batch in enumerate(batches, start=1):
            schedule(optimiser, _share_done(config, step - 0.5, seconds + step_seconds / 2))
            losses = _step(model, optimiser, batch, placement, step)
            seconds = time.monotonic() - start
            step_seconds = seconds / step
            log.writerow({"step": step, "seconds": round(seconds, 2), **losses})
            bar.set_postfix({"step": step, **losses}, refresh=False)
            bar.update(min(1, _share_done(config, step, seconds)) - bar.n)
            # The time limit is a ceiling: stop if one more step would pass it.
            if _share_done(config, step, seconds + step_seconds) >= 1:
                break
            if time.monotonic() - last_save > SECONDS_BETWEEN_SAVES:
                save_model(model, config.out / WEIGHTS_NAME)
                last_save = time.monotonic()
    save_model(model.eval(), config.out / WEIGHTS_NAME)
    return step
