"""Weight files: safetensors with the model's config inside, so one file is enough to predict."""

import json
from dataclasses import asdict
from pathlib import Path

import safetensors.torch
from safetensors import SafetensorError, safe_open

from fastsod.errors import InputError
from fastsod.files import write_atomically
from fastsod.models.network import ModelConfig, Network
from fastsod.models.presets import build_model

FORMAT_VERSION = 1
WEIGHTS_NAME = "model.safetensors"  # inside a run folder


def save_model(model: Network, path: str | Path) -> None:
    """Write `model` to `path`. An earlier file there stays whole until the new one is."""
    header = {"format": FORMAT_VERSION, "depth": "near-high", "model": asdict(model.config)}
    tensors = {name: tensor.cpu().contiguous() for name, tensor in model.state_dict().items()}
    write_atomically(Path(path), safetensors.torch.save(tensors, {"fastsod": json.dumps(header)}))


def load_model(path: str | Path) -> Network:
    """The network in a weight file or a run folder, on the CPU and in evaluation mode."""
    path = Path(path)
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
        settings = header["model"] | {"decoder_widths": tuple(header["model"]["decoder_widths"])}
        model = build_model(ModelConfig(**settings), pretrained_backbone=False)
        model.load_state_dict(safetensors.torch.load_file(path))
    except (SafetensorError, KeyError, TypeError, RuntimeError, json.JSONDecodeError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{path} is damaged or is not a fastsod weight file ({cause})") from error
    return model.eval()
