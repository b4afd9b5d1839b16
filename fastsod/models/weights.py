"""Weight files: safetensors with the model's config inside, so one file is enough to predict."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from fastsod.models import published
from fastsod.models.adapters import adapter_parameters, add_adapters
from fastsod.models.encoders.loading import WithoutRandomStart
from fastsod.models.header import Header, parse_header
from fastsod.models.network import ModelConfig, Network
from fastsod.models.own import OwnConfig, OwnNetwork, Source, build_own, name_of
from fastsod.models.presets import build_model
from fastsod.support.aliases import Record
from fastsod.support.errors import InputError, name_some
from fastsod.support.files import write_atomically
from fastsod.support.user_code import identity
from fastsod.support.weight_paths import file_digest, weight_file

EXTRA_PREFIX = "training/"  # of tensors that are not the network's


def _backbone_tensors(model: Network) -> dict[str, Tensor]:
    """By their names in `model`. Adapters and BatchNorm's statistics are always a run's own."""
    owned = {item for encoder in model.encoders() for item in encoder.backbone.parameters()}
    owned -= set(adapter_parameters(model))
    return {name: item.detach() for name, item in model.named_parameters() if item in owned}


def _build_on(config: ModelConfig, backbone_file: str) -> Network:
    with torch.random.fork_rng(devices=[]):
        return build_model(config, backbone_file)


def save_model(
    model: nn.Module,
    path: str | Path,
    training: Mapping[str, Any] | None = None,
    extras: Mapping[str, Tensor] | None = None,
    *,
    half: bool = False,
    only_trained: bool = False,
    image_size: int | None = None,
) -> None:
    """Write `model` to `path`. An earlier file there stays whole until the new one is.

    The trainer adds its `training` facts and its `extras`, which prediction ignores. `half`
    stores kernels and matrices in fp16, which halves the file. `only_trained` leaves out the
    backbone's weights that are still its publisher's; loading then downloads those. For a module
    of your own, `image_size` is the side that it was trained at; by default, 256.
    """
    if not isinstance(model, Network):
        model = OwnNetwork(model, image_size)
    facts = None if training is None else dict(training)
    untrained = frozenset(model.untrained_outputs)
    header = Header(model.config, untrained, model.provenance, facts, model.recipe)
    named = {EXTRA_PREFIX + key: item for key, item in (extras or {}).items()}
    # Copies, because safetensors refuses layers that share their weights.
    tensors = {
        name: tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in (model.stored.state_dict() | named).items()
    }
    if only_trained:
        source = published.download(model.config.backbone)
        header = header._replace(published=file_digest(source))
        for name, theirs in _backbone_tensors(_build_on(model.config, source)).items():
            if torch.equal(tensors[name], theirs):
                del tensors[name]
    if half:
        tensors = {
            name: item.half() if item.ndim in (2, 4) else item for name, item in tensors.items()
        }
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


def read_header(path: str | Path) -> Header:
    with _opened(path) as (header, _):
        return header


def read_config(path: str | Path) -> ModelConfig:
    return read_header(path).config


def source_among(sources: Sequence[str], path: str | Path) -> str | None:
    """Which of several FILE.py:NAME these weights are for. None if they are not a user's."""
    if not isinstance(config := read_config(path), OwnConfig):
        return None
    same_file = [source for source in sources if name_of(source) == config.name]
    same_name = [source for source in sources if identity(source) == identity(config.name)]
    if len(fitting := set(same_file or same_name or sources)) > 1:
        raise InputError(
            f"{path} holds {config.name}, which may be any of {name_some(sorted(fitting))}; "
            "score these weights in a command of their own, or score their saved maps"
        )
    return fitting.pop()


def is_ours(path: str | Path) -> bool:
    """Whether it names fastsod's weights, and not another program's."""
    try:
        with safe_open(weight_file(path), framework="pt") as file:
            return "fastsod" in (file.metadata() or {})
    except (InputError, SafetensorError):
        return False


def read_training(path: Path) -> tuple[Record, dict[str, Tensor]]:
    """What the trainer gave `save_model` beside the network."""
    with _opened(path) as (header, file):
        if header.training is None:
            raise InputError(f"{path} holds weights, but not their place in a run")
        names = [name for name in list(file.keys()) if name.startswith(EXTRA_PREFIX)]
        extras = {name.removeprefix(EXTRA_PREFIX): file.get_tensor(name) for name in names}
        return header.training, extras


def _check_shapes(model: Network, stored: Mapping[str, list[int]], problem: str) -> None:
    wanted = model.stored.state_dict()
    faults = [
        f"{name} is {stored.get(name, 'missing')}, not {list(tensor.shape)}"
        for name, tensor in wanted.items()
        if stored.get(name) != list(tensor.shape)
    ]
    faults += [f"{name} is spare" for name in stored if name not in wanted]
    if faults:
        raise InputError(f"{problem}: {name_some(faults, 3)}")


def _build_ours(header: Header, shapes: Mapping[str, list[int]], path: object) -> Network:
    """First on the meta device, so that a header that asks for terabytes costs nothing."""
    config = header.config
    try:
        with torch.device("meta"), WithoutRandomStart():
            outline = build_model(config, pretrained_backbone=False)
    except (ValueError, RuntimeError, ArithmeticError) as error:
        raise InputError(f"the network that {path} describes cannot be built: {error}") from error
    if header.published is not None:
        left_out = {name: list(item.shape) for name, item in _backbone_tensors(outline).items()}
        shapes = left_out | dict(shapes)
    _check_shapes(outline, shapes, f"the tensors in {path} do not fit its header")
    if header.published is not None:
        return _build_on(config, published.download(config.backbone, header.published))
    with WithoutRandomStart():
        return build_model(config, pretrained_backbone=False)


def _build_own(
    config: ModelConfig, source: Source | None, shapes: Mapping[str, list[int]], path: object
) -> Network:
    if source is None:
        raise InputError(
            f"{path} holds weights for {config.title!r}, a network of your own, and a weight file "
            "never runs code; pass that network as --model FILE.py:NAME (model= in Python)"
        )
    model = build_own(source, config.image_size)
    if model.reads_depth != config.reads_depth:
        raise InputError(f"only one of {path} and {name_of(source)} reads depth")
    model.config = config
    add_adapters(model)
    _check_shapes(model, shapes, f"the tensors in {path} do not fit {name_of(source)}")
    return model


def _check_values(model: Network, path: object) -> None:
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point() and not tensor.sum(dtype=torch.float64).isfinite():
            raise InputError(
                f"{path} has a NaN or an infinity in {name}; use an earlier checkpoint"
            )
        if name.endswith("running_var") and tensor.min() < 0:
            raise InputError(f"{path} is damaged: it has a negative variance in {name}")


def load_model(path: str | Path, model: Source | None = None) -> Network:
    """The network in a weight file or a run folder, on the CPU and in evaluation mode.

    Weights of your own network need it as `model`: "FILE.py:NAME", a class, or a module, which is
    copied. The result's `module` is then yours, with the weights in it.
    """
    with _opened(path) as (header, file), torch.random.fork_rng(devices=[]):
        names = [name for name in list(file.keys()) if not name.startswith(EXTRA_PREFIX)]
        shapes = {name: file.get_slice(name).get_shape() for name in names}
        if isinstance(header.config, OwnConfig):
            network = _build_own(header.config, model, shapes, path)
        elif model is None or isinstance(model, Network):
            network = _build_ours(header, shapes, path)
        else:
            raise InputError(
                f"{path} holds fastsod's {header.config.title}, not {name_of(model)}; "
                "leave out --model, or name that network's weights"
            )
        tensors = {name: file.get_tensor(name) for name in names}
        network.stored.load_state_dict(tensors, strict=header.published is None)
    _check_values(network, path)
    network.untrained_outputs, network.provenance = set(header.untrained), header.provenance
    network.recipe = header.recipe
    return network.eval()
