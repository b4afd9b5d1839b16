"""Where weight files are. Finding one does not import torch."""

import hashlib
from pathlib import Path

from fastsod.support.errors import InputError

WEIGHTS_NAME = "model.safetensors"  # inside a run folder
BUNDLED = "bundled"  # stands for the next, wherever weights are named
BUNDLED_PATH = Path(__file__).parents[1] / "models" / "dmsf-lite.safetensors"
BUNDLED_PLAN_PATH = BUNDLED_PATH.with_suffix(".plan.safetensors")


def weight_file(path: str | Path) -> Path:
    """The file that a file's name, a run folder or "bundled" stands for."""
    path = Path(path)
    if str(path) == BUNDLED and not path.exists():
        path = BUNDLED_PATH
    if path.is_dir():
        path /= WEIGHTS_NAME
    if not path.is_file():
        raise InputError(f"there are no weights at {path}; `fastsod train --out RUN` writes them")
    return path


def file_digest(path: str | Path) -> str:
    """What the weights' descendants know them by."""
    with weight_file(path).open("rb") as file:
        return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"
