"""Blueprints of the shipped weights, with which they start without torch.

The bundled ones come with the package. That of `accurate` holds the downloaded encoder, so it is
made at the first use, and kept in the user's cache.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from fastsod.runtime.files import read_blueprint, write_blueprint
from fastsod.runtime.step import Blueprint, Foreign
from fastsod.support.aliases import Record
from fastsod.support.errors import InputError
from fastsod.support.weight_paths import SHIPPED_PLANS, SHIPPED_WEIGHTS

PACKAGE = Path(__file__).parents[1]
ORIGIN = "origin"  # the fact that says what a kept blueprint was made from
UNUSABLE_CACHE = (InputError, OSError, RuntimeError)  # The last is for a user without a home.


def _kept_path(name: str) -> Path:
    folder = os.environ.get("FASTSOD_CACHE") or Path("~/.cache/fastsod").expanduser()
    return Path(folder, f"{name}.plan.safetensors")


def _origin(name: str) -> str:
    """A digest of the weights, and of the code that lowers them."""
    digest = hashlib.sha256()
    for path in (SHIPPED_WEIGHTS[name], *sorted(PACKAGE.rglob("*.py"))):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def read_plan(name: str) -> tuple[Blueprint, Record] | None:
    """The blueprint and the facts of one of `SHIPPED_WEIGHTS`. None if they must be made first."""
    if name in SHIPPED_PLANS:
        return read_blueprint(SHIPPED_PLANS[name], SHIPPED_WEIGHTS[name])
    with suppress(*UNUSABLE_CACHE):
        blueprint, facts = read_blueprint(_kept_path(name), SHIPPED_WEIGHTS[name])
        if facts.pop(ORIGIN, None) == _origin(name):
            return blueprint, facts
    return None


def keep_plan(name: str, blueprint: Blueprint, facts: Record) -> None:
    """For later processes. Without a cache that can be written, each makes its own."""
    if any(isinstance(step, Foreign) for step in blueprint.steps.values()):
        return
    with suppress(*UNUSABLE_CACHE):
        (path := _kept_path(name)).parent.mkdir(parents=True, exist_ok=True)
        write_blueprint(blueprint, facts | {ORIGIN: _origin(name)}, SHIPPED_WEIGHTS[name], path)
