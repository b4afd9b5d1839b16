"""Backbones from timm: by name, from a hub or a folder, or with weights from a file."""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode

from fastsod.support.aliases import Record
from fastsod.support.errors import InputError, name_some
from fastsod.support.progress import quiet_loggers

HUB, FOLDER = "hf-hub:", "local-dir:"
# Where a backbone's weights come from: nowhere, its name's publisher, a source above, or a file.
Pretrained = bool | str
# The options of timm's factory that would have it read a file or the network.
READING_OPTIONS = ("pretrained", "checkpoint_path", "cache_dir")


class Backbone(NamedTuple):
    """Enough to build one without the hub or the folder that it came from."""

    name: str  # in timm's register
    options: str = ""  # JSON: the arguments that its publisher changed

    def arguments(self) -> Record:
        arguments = json.loads(self.options or "{}")
        if not isinstance(arguments, dict) or any(
            name.startswith(READING_OPTIONS) for name in arguments
        ):
            raise InputError(f"the backbone {self.name!r} has options that are not its settings")
        return arguments


class WithoutRandomStart(TorchFunctionMode):
    """Skips the draws for weights that are about to be loaded. They are most of a build's time."""

    def __init__(self, marks: bool = False) -> None:
        super().__init__()
        self.marks = marks  # with NaN, so that what was not loaded can be found

    def __torch_function__(
        self, function: Any, types: object, arguments: Sequence[Any] = (), options: Any = None
    ) -> Any:
        tensor = arguments[0] if arguments else (options or {}).get("tensor")
        is_draw = getattr(function, "__name__", "").endswith(("normal_", "uniform_"))
        # Other draws must be real: a truncated normal draws again until its values are in range.
        if not (is_draw and isinstance(tensor, torch.nn.Parameter)):
            return function(*arguments, **options or {})
        if self.marks:
            tensor.detach().fill_(math.nan)
        return tensor


def is_published(name: str) -> bool:
    return name.startswith((HUB, FOLDER))


@contextmanager
def _explaining(name: str, pretrained: Pretrained) -> Iterator[None]:
    try:
        with quiet_loggers("timm.models._builder"):  # It would say that the classifier is unused.
            yield
    except InputError:
        raise
    except Exception as error:  # timm and the hub share no base class for theirs.
        cause = " ".join(str(error).strip().splitlines()[:2])[:300]
        cure = "choose another --backbone"
        if pretrained is True:
            cure += ", give its file as --backbone-weights, or pass --no-pretrained"
        elif pretrained:
            name, cure = f"{name} from {pretrained}", "check that --backbone names its network"
        raise InputError(f"cannot load the backbone {name} ({cause}); {cure}") from error


def find_backbone(name: str) -> Backbone:
    """What a name stands for. Those of a hub or a folder are looked up there."""
    if not is_published(name):
        return Backbone(name)
    from timm.models import _hub

    read = _hub.load_model_config_from_hf if HUB in name else _hub.load_model_config_from_path
    with _explaining(name, pretrained=False):
        _, architecture, arguments = read(name.partition(":")[2])
    return Backbone(architecture, json.dumps(arguments, sort_keys=True) if arguments else "")


def create_with_timm(backbone: Backbone, pretrained: Pretrained, **options: Any) -> Any:
    import timm  # It takes seconds, and a stored VGG-16 network does without it.

    name, options = backbone.name, backbone.arguments() | options
    with _explaining(name, pretrained=False):
        if not timm.is_model(name):
            raise InputError(f"timm has no backbone {name!r}; see timm.list_models()")
    if isinstance(pretrained, str) and is_published(pretrained):
        name = pretrained
    elif isinstance(pretrained, str):
        if not Path(pretrained).is_file():
            raise InputError(f"there are no backbone weights at {pretrained}")
        is_jax = pretrained.endswith(".npz")
        options["pretrained_cfg_overlay"] = {"file": pretrained, "custom_load": is_jax}
    # Some backbones compute with tensors as they are built, which the meta device cannot do.
    device = torch.device("cpu") if torch.get_default_device().type == "meta" else nullcontext()
    marking = WithoutRandomStart(marks=True) if isinstance(pretrained, str) else nullcontext()
    with _explaining(backbone.name, pretrained), device, marking:
        return timm.create_model(name, pretrained=bool(pretrained), **options)


def check_filled(body: torch.nn.Module, pretrained: Pretrained) -> None:
    """timm passes over the weights that a file lacks, even if that is all of them."""
    if not isinstance(pretrained, str):
        return
    if missing := [name for name, item in body.named_parameters() if item.isnan().any()]:
        raise InputError(
            f"{pretrained} lacks the backbone's {name_some(missing, 3)}; it must be the state "
            "dict of the timm model that --backbone names"
        )


class Tap(NamedTuple):
    """A place where a backbone offers its features."""

    module: str
    stride: int
    width: int


@cache
def taps_of(backbone: Backbone) -> tuple[Tap, ...]:
    with torch.random.fork_rng(devices=[]), WithoutRandomStart():
        offered = create_with_timm(backbone, False, features_only=True).feature_info.info
    return tuple(Tap(item["module"], item["reduction"], item["num_chs"]) for item in offered)
