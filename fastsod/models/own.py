"""Anybody's module as a `Network`."""

import copy
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from fastsod.models.encoders.base import Encoder
from fastsod.models.network import ModelConfig, Network, Outputs, check_image_size
from fastsod.support import user_code
from fastsod.support.errors import InputError

OWN = "own"  # the architecture of every such network
DEFAULT_IMAGE_SIZE = 256
ENCODER_NAMES = ("encoder", "backbone")
Source = str | nn.Module | Callable[[], nn.Module]  # FILE.py:NAME, a module, or what makes one


@dataclass(frozen=True)
class OwnConfig(ModelConfig):
    name: str = ""  # only for people: it is never imported
    takes_depth: bool = False

    @property
    def title(self) -> str:
        return self.name

    @property
    def reads_depth(self) -> bool:
        return self.takes_depth


def copy_of[Module: nn.Module](module: Module) -> Module:
    # Pruning and weight normalisation leave results on their layers, which cannot be deep-copied.
    derived = {
        id(value): value.detach().clone()
        for layer in module.modules()
        for value in vars(layer).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    with torch.inference_mode(False):
        return copy.deepcopy(module, derived)


def name_of(source: Source) -> str:
    """Without the folder, which would only say where somebody once kept the file."""
    return Path(source).name if isinstance(source, str) else user_code.name_of(source)


def _takes_depth(module: nn.Module) -> bool:
    parameters = inspect.signature(module.forward).parameters.values()
    required = [
        item.name
        for item in parameters
        if item.default is item.empty and item.kind not in (item.VAR_POSITIONAL, item.VAR_KEYWORD)
    ]
    if len(required) > 2:
        raise InputError(
            f"{type(module).__name__}.forward must take an image, and perhaps a depth map, "
            f"but needs {', '.join(required)}"
        )
    return len(required) == 2


class _OwnEncoder(Encoder):
    """Its stages are timm's, or else its children, with a list of them counted one by one."""

    def __init__(self, body: nn.Module) -> None:
        super().__init__()
        self.body = body
        if offered := getattr(body, "feature_info", None):
            wrapper = "model." if hasattr(body, "model") else ""
            self.stage_ends = [wrapper + tap["module"] for tap in getattr(offered, "info", offered)]
            return
        children = {
            f"{name}.{index}".rstrip("."): part
            for name, child in body.named_children()
            for index, part in (
                child.named_children() if isinstance(child, nn.ModuleList) else [("", child)]
            )
        }
        self.stage_ends = [name for name, part in children.items() if [*part.parameters()]] or [""]


def _encoders_in(module: nn.Module) -> Iterator[Encoder]:
    for name, child in module.named_children():
        if isinstance(child, Encoder):
            yield child
        elif name.endswith(ENCODER_NAMES) or hasattr(child, "pretrained_cfg"):  # as timm's have
            yield _OwnEncoder(child)
        else:
            yield from _encoders_in(child)


class OwnNetwork(Network):
    """For a module that takes RGB (B, 3, H, W) in [0, 1], and depth (B, 1, H, W) if its `forward`
    needs a second argument. It returns logits (B, 1, h, w), or a list of them, finest first."""

    resampling = "bilinear"

    def __init__(self, module: nn.Module, image_size: int | None, name: str | None = None) -> None:
        check_image_size(side := DEFAULT_IMAGE_SIZE if image_size is None else image_size)
        name = name or name_of(module)
        super().__init__(OwnConfig(OWN, "", side, name=name, takes_depth=_takes_depth(module)))
        self.module = module

    @property
    def stored(self) -> nn.Module:
        return self.module

    def encoders(self) -> Iterator[Encoder]:
        return _encoders_in(self.module)

    def forward(self, *inputs: Tensor) -> Outputs:
        result = self.module(*inputs)
        heads = list(result) if isinstance(result, list | tuple) else [result]
        # In evaluation mode, only the finest is read.
        for head in (heads if self.training else heads[:1]) or [result]:
            if not (isinstance(head, Tensor) and head.ndim == 4 and head.shape[1] == 1):
                found = tuple(head.shape) if isinstance(head, Tensor) else type(head).__name__
                raise InputError(
                    f"{self.config.title} must return logits of shape (B, 1, h, w), or a list "
                    f"of them, finest first; not {found}"
                )
        return Outputs(heads, [])


def build_own(source: Source, image_size: int | None) -> Network:
    """A network that shares nothing with `source`, and that has run once."""
    with user_code.resolved(source) as made:
        module = copy_of(made) if isinstance(made, nn.Module) else made()
        if not isinstance(module, nn.Module):
            raise InputError(
                f"{name_of(source)} must be a torch.nn.Module, or a class or function that makes "
                f"one; it gave {type(module).__name__}"
            )
        model = module if isinstance(module, Network) else None
        model = model or OwnNetwork(module, image_size, name_of(source))
        model.set_image_size(image_size or model.config.image_size)
        # This finds mistakes before any data are read, and gives lazy layers their sizes.
        with torch.no_grad():
            model.to("cpu", torch.float32).eval()(*model.example_inputs(2))
    return model
