"""Weight files: safetensors with the model's config inside, so one file is enough to predict."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from fastsod.errors import InputError
from fastsod.files import write_atomically
from fastsod.models.network import ModelConfig, Network
from fastsod.models.presets import build_model

FORMAT_VERSION = 2  # Format 1 lacks only settings that have defaults.
WEIGHTS_NAME = "model.safetensors"  # inside a run folder
BUNDLED = "bundled"  # stands for the next, wherever weights are named
BUNDLED_PATH = Path(__file__).with_name("dmsf-lite.safetensors")
EXTRA_PREFIX = "training/"  # of tensors that are not the network's


def save_model(
    model: Network,
    path: str | Path,
    training: Mapping[str, Any] | None = None,
    extras: Mapping[str, Tensor] | None = None,
    *,
    half: bool = False,
) -> None:
    """Write `model` to `path`. An earlier file there stays whole until the new one is.

    The trainer adds its `training` facts and its `extras`, which prediction ignores. `half`
    stores the convolutions' weights in fp16, which halves the file.
    """
    header = {
        "format": FORMAT_VERSION,
        "depth": "near-high",
        "model": asdict(model.config),
        "untrained": sorted(model.untrained_outputs),
        "training": training,
    }
    named = model.state_dict() | {EXTRA_PREFIX + key: item for key, item in (extras or {}).items()}
    tensors = {name: tensor.cpu().contiguous() for name, tensor in named.items()}
    if half:
        tensors = {name: item.half() if item.ndim == 4 else item for name, item in tensors.items()}
    write_atomically(Path(path), safetensors.torch.save(tensors, {"fastsod": json.dumps(header)}))


@contextmanager
def _opened(path: str | Path) -> Iterator[tuple[dict[str, Any], Any]]:
    """The header and the tensors of a weight file, or of a run folder's."""
    path = Path(path)
    if str(path) == BUNDLED and not path.exists():
        path = BUNDLED_PATH
    if path.is_dir():
        path /= WEIGHTS_NAME
    if not path.is_file():
        raise InputError(f"there are no weights at {path}; `fastsod train --out RUN` writes them")
    try:
        with safe_open(path, framework="pt") as file:
            header = json.loads((file.metadata() or {})["fastsod"])
            if header["format"] > FORMAT_VERSION:
                raise InputError(
                    f"{path} has weight format {header['format']}; upgrade fastsod to read it"
                )
            yield header, file
    except (SafetensorError, KeyError, TypeError, RuntimeError, json.JSONDecodeError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{path} is damaged or is not a fastsod weight file ({cause})") from error


def read_config(path: str | Path) -> ModelConfig:
    with _opened(path) as (header, _):
        widths = tuple(header["model"]["decoder_widths"])
        return ModelConfig(**header["model"] | {"decoder_widths": widths})


def read_training(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """What the trainer gave `save_model` beside the network."""
    with _opened(path) as (header, file):
        names = [name for name in list(file.keys()) if name.startswith(EXTRA_PREFIX)]
        extras = {name.removeprefix(EXTRA_PREFIX): file.get_tensor(name) for name in names}
        return dict(header["training"]), extras


def load_model(path: str | Path, config: ModelConfig | None = None) -> Network:
    """The network in a weight file or a run folder, on the CPU and in evaluation mode.

    `config` replaces the stored one, to change the input size.
    """
    config = config or read_config(path)
    with _opened(path) as (header, file):
        model = build_model(config, pretrained_backbone=False)
        names = [name for name in list(file.keys()) if not name.startswith(EXTRA_PREFIX)]
        model.load_state_dict({name: file.get_tensor(name) for name in names})
        model.untrained_outputs = set(header.get("untrained", ()))
    return model.eval()
