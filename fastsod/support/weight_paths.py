"""Where weight files are. Finding one does not import torch."""

import hashlib
from pathlib import Path

from fastsod.support.errors import InputError

WEIGHTS_NAME = "model.safetensors"  # inside a run folder
BUNDLED, BUNDLED_RGBD = "bundled", "bundled-rgbd"
BUNDLED_PATH = Path(__file__).parents[1] / "models" / "dmsf-sharp.safetensors"
# These names stand for the package's own files, wherever weights are named.
SHIPPED_WEIGHTS = {
    BUNDLED: BUNDLED_PATH,
    "accurate": BUNDLED_PATH.with_name("dmsf-vit.safetensors"),
    BUNDLED_RGBD: BUNDLED_PATH.with_name("wgi-lite.safetensors"),
}
# These have their blueprints beside them, and so run on a CPU without torch.
SHIPPED_PLANS = {
    name: SHIPPED_WEIGHTS[name].with_suffix(".plan.safetensors") for name in (BUNDLED, BUNDLED_RGBD)
}


def weight_file(path: str | Path) -> Path:
    """The file that a file's name, a run folder or one of `SHIPPED_WEIGHTS` stands for."""
    path = Path(path)
    # A folder of that name may well hold the maps that these weights made.
    if not (path.is_file() or (path / WEIGHTS_NAME).is_file()):
        path = SHIPPED_WEIGHTS.get(str(path), path)
    if path.is_dir():
        path /= WEIGHTS_NAME
    if not path.is_file():
        raise InputError(f"there are no weights at {path}; `fastsod train --out RUN` writes them")
    return path


def file_digest(path: str | Path) -> str:
    """What the weights' descendants know them by."""
    with weight_file(path).open("rb") as file:
        return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"
