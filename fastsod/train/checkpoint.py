"""Checkpoints: weight files that also hold all that a run needs to go on exactly as it would."""

from pathlib import Path
from typing import NamedTuple

import torch

from fastsod.models.weights import read_training, save_model
from fastsod.support.errors import FastsodError, InputError
from fastsod.train.trainer import Trainer


class Position(NamedTuple):
    """Data order, augmentation, random draws and rates all follow from this."""

    step: int = 0
    seconds: float = 0


def save_checkpoint(trainer: Trainer, position: Position, fingerprint: str, path: Path) -> None:
    extras = {
        f"optimiser/{name}/{key}": value
        for name, parameter in trainer.model.named_parameters()
        for key, value in trainer.optimiser.state.get(parameter, {}).items()
    }
    present = trainer.model.state_dict()
    if not all(tensor.isfinite().all() for tensor in (*present.values(), *extras.values())):
        raise FastsodError(
            f"the weights are not finite after step {position.step}, so they were not saved; "
            "lower --learning-rate"
        )
    if trainer.result is not trainer.model:
        extras |= {f"present/{name}": tensor for name, tensor in present.items()}
    facts = {**position._asdict(), "data": fingerprint, "scaler": trainer.scaler.state_dict()}
    save_model(trainer.result, path, facts, extras)


def restore_checkpoint(trainer: Trainer, fingerprint: str, path: Path) -> Position:
    """Restore the rest of a trainer whose network was loaded from `path`."""
    facts, extras = read_training(path)
    if facts["data"] != fingerprint:
        raise InputError(
            f"the data differ from what {path.parent} was trained on, in names, labels or depth "
            "polarity; put them back, or start a new run from it with --init"
        )
    parameters = dict(trainer.model.named_parameters())
    present = trainer.model.state_dict()
    for name, tensor in extras.items():
        kind, owner, *key = name.split("/")
        if kind == "present":
            present[owner].copy_(tensor)
            continue
        parameter = parameters[owner]
        # Fused optimisers walk a weight and its state in memory order, so the layouts must agree.
        if tensor.shape == parameter.shape:
            tensor = torch.empty_like(parameter).copy_(tensor)
        trainer.optimiser.state[parameter][key[0]] = tensor.to(parameter.device, copy=True)
    if facts["scaler"]:
        trainer.scaler.load_state_dict(facts["scaler"])
    return Position(facts["step"], facts["seconds"])
