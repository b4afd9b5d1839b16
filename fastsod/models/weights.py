"""Weight files: safetensors with the model's config inside, so one file is enough to predict."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor
from torch.overrides import TorchFunctionMode

from fastsod.models.header import Header, parse_header
from fastsod.models.network import ModelConfig, Network
from fastsod.models.presets import build_model
from fastsod.support.aliases import Record
from fastsod.support.errors import InputError, name_some
from fastsod.support.files import write_atomically
from fastsod.support.weight_paths import weight_file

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
    facts = None if training is None else dict(training)
    header = Header(model.config, frozenset(model.untrained_outputs), model.provenance, facts)
    named = model.state_dict() | {EXTRA_PREFIX + key: item for key, item in (extras or {}).items()}
    tensors = {name: tensor.cpu().contiguous() for name, tensor in named.items()}
    if half:
        tensors = {name: item.half() if item.ndim == 4 else item for name, item in tensors.items()}
    write_atomically(Path(path), safetensors.torch.save(tensors, {"fastsod": header.as_text()}))


@contextmanager
def _opened(path: str | Path) -> Iterator[tuple[Header, Any]]:
    """The header and the tensors of a weight file, or of a run folder's."""
    path = weight_file(path)
    with path.open("rb") as raw:
        is_safetensors = raw.read(9)[8:] == b"{"
    if not is_safetensors:
        raise InputError(
            f"{path} is not a fastsod weight file, which is a .safetensors file from `fastsod "
            "train`, or from `fastsod import-dmra` for DMRA's .pth files"
        )
    try:
        with safe_open(path, framework="pt") as file:
            if (text := (file.metadata() or {}).get("fastsod")) is None:
                raise InputError(
                    f"{path} is not a fastsod weight file: it holds another program's tensors, "
                    "and does not say which network they belong to"
                )
            yield parse_header(text, path), file
    except SafetensorError as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{path} is damaged or cut short ({cause})") from error


def read_config(path: str | Path) -> ModelConfig:
    with _opened(path) as (header, _):
        return header.config


def read_training(path: Path) -> tuple[Record, dict[str, Tensor]]:
    """What the trainer gave `save_model` beside the network."""
    with _opened(path) as (header, file):
        if header.training is None:
            raise InputError(f"{path} holds weights, but not their place in a run")
        names = [name for name in list(file.keys()) if name.startswith(EXTRA_PREFIX)]
        extras = {name.removeprefix(EXTRA_PREFIX): file.get_tensor(name) for name in names}
        return header.training, extras


class _WithoutRandomStart(TorchFunctionMode):
    """Skips the draws for weights that are about to be loaded. They are most of a build's time."""

    def __torch_function__(
        self, function: Any, types: object, arguments: Sequence[Any] = (), options: Any = None
    ) -> Any:
        if getattr(function, "__name__", "").endswith(("normal_", "uniform_")):
            return arguments[0] if arguments else options["tensor"]
        return function(*arguments, **options or {})


def _check_shapes(config: ModelConfig, stored: Mapping[str, list[int]], path: object) -> None:
    """On the meta device, so that a header that asks for terabytes costs nothing."""
    try:
        with torch.device("meta"), _WithoutRandomStart():
            wanted = build_model(config, pretrained_backbone=False).state_dict()
    except (ValueError, RuntimeError, ArithmeticError) as error:
        raise InputError(f"the network that {path} describes cannot be built: {error}") from error
    faults = [
        f"{name} is {stored.get(name, 'missing')}, not {list(tensor.shape)}"
        for name, tensor in wanted.items()
        if stored.get(name) != list(tensor.shape)
    ]
    faults += [f"{name} is spare" for name in stored if name not in wanted]
    if faults:
        raise InputError(f"the tensors in {path} do not fit its header: {name_some(faults, 3)}")


def _check_values(model: Network, path: object) -> None:
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point() and not tensor.sum(dtype=torch.float64).isfinite():
            raise InputError(
                f"{path} has a NaN or an infinity in {name}; use an earlier checkpoint"
            )
        if name.endswith("running_var") and tensor.min() < 0:
            raise InputError(f"{path} is damaged: it has a negative variance in {name}")


def load_model(path: str | Path, config: ModelConfig | None = None) -> Network:
    """The network in a weight file or a run folder, on the CPU and in evaluation mode.

    `config` replaces the stored one, to change the input size.
    """
    with _opened(path) as (header, file), torch.random.fork_rng(devices=[]):
        config = config or header.config
        names = [name for name in list(file.keys()) if not name.startswith(EXTRA_PREFIX)]
        _check_shapes(config, {name: file.get_slice(name).get_shape() for name in names}, path)
        with _WithoutRandomStart():
            model = build_model(config, pretrained_backbone=False)
        model.load_state_dict({name: file.get_tensor(name) for name in names})
    _check_values(model, path)
    model.untrained_outputs, model.provenance = set(header.untrained), header.provenance
    return model.eval()
