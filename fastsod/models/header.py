"""The JSON inside a weight file, checked before anything is built from it."""

import json
import reprlib
from collections.abc import Callable
from dataclasses import MISSING, asdict, fields
from typing import NamedTuple

from fastsod.data.provenance import Provenance
from fastsod.models.encoders.base import MOST_LEVELS
from fastsod.models.network import LARGEST_IMAGE_SIZE, SMALLEST_IMAGE_SIZE, ModelConfig
from fastsod.models.own import OWN, OwnConfig
from fastsod.models.registry import FAMILIES
from fastsod.support.aliases import Record
from fastsod.support.errors import InputError

FORMAT_VERSION = 3  # Earlier formats lack only keys and settings that have defaults.
DEPTH_CONVENTION = "near-high"
WIDEST = 2**16


def _is_between(value: object, low: int, high: int) -> bool:
    return type(value) is int and low <= value <= high


def _is_size(value: object) -> bool:
    return _is_between(value, SMALLEST_IMAGE_SIZE, LARGEST_IMAGE_SIZE)


def _is_width(value: object) -> bool:
    return _is_between(value, 1, WIDEST)


_SIZE = f"a whole number from {SMALLEST_IMAGE_SIZE} to {LARGEST_IMAGE_SIZE}"
_WIDTH = f"a whole number from 1 to {WIDEST}"
Rule = tuple[Callable[[object], bool], str]
_RULES_BY_TYPE: dict[object, Rule] = {
    bool: (lambda value: type(value) is bool, "true or false"),
    str: (lambda value: isinstance(value, str), "text"),
    float: (lambda value: type(value) in (int, float), "a number"),
    int: (_is_width, _WIDTH),
    int | None: (lambda value: value is None or _is_width(value), _WIDTH),
    tuple[int, ...]: (
        lambda value: (
            isinstance(value, list) and len(value) == MOST_LEVELS and all(map(_is_width, value))
        ),
        f"{MOST_LEVELS} widths, each {_WIDTH}",
    ),
}
_RULES_BY_NAME: dict[str, Rule] = {
    "image_size": (_is_size, _SIZE),
    "encoder_size": (lambda value: value is None or _is_size(value), _SIZE),
}


class Header(NamedTuple):
    config: ModelConfig
    untrained: frozenset[str]  # the outputs that never had labels to learn from
    provenance: Provenance
    training: Record | None  # the trainer's own facts
    recipe: Record  # what fine-tuning takes over
    published: str | None = None  # the digest of the backbone's file, if its tensors are left out

    def as_text(self) -> str:
        return json.dumps(
            {
                "format": FORMAT_VERSION,
                "depth": DEPTH_CONVENTION,
                "model": asdict(self.config),
                "untrained": sorted(self.untrained),
                "training": self.training,
                "recipe": self.recipe,
                "published": self.published,
                "provenance": self.provenance.as_json(),
            }
        )


def _config(settings: object) -> ModelConfig:
    if not isinstance(settings, dict):
        raise ValueError("it describes no model")
    classes = {name: family.config_class for name, family in FAMILIES.items()} | {OWN: OwnConfig}
    if (config_class := classes.get(str(settings.get("architecture")))) is None:
        raise ValueError(f"architecture must be one of {', '.join(sorted(classes))}")
    # A file may also hold other families' settings, at their defaults.
    every_name = {item.name for other in classes.values() for item in fields(other)}
    if unknown := settings.keys() - every_name:
        raise ValueError(f"it has an unknown setting {reprlib.repr(min(unknown))}")
    own: Record = {}
    for item in fields(config_class):
        if item.name in settings or item.default is MISSING:
            holds, rule = _RULES_BY_NAME.get(item.name) or _RULES_BY_TYPE[item.type]
            if not holds(value := settings.get(item.name)):
                raise ValueError(f"{item.name} must be {rule}, not {reprlib.repr(value)}")
            own[item.name] = tuple(value) if isinstance(value, list) else value
    return config_class(**own)


def _header(record: object, name: object) -> Header:
    if not (isinstance(record, dict) and type(version := record.get("format")) is int):
        raise ValueError("it states no format")
    if version > FORMAT_VERSION:
        raise InputError(f"{name} has weight format {version}; upgrade fastsod to read it")
    if record.get("depth", DEPTH_CONVENTION) != DEPTH_CONVENTION:
        raise ValueError(f"depth must be {DEPTH_CONVENTION}")
    untrained, training = record.get("untrained", []), record.get("training")
    if not (
        isinstance(untrained, list) and all(item in ("saliency", "depth") for item in untrained)
    ):
        raise ValueError("untrained must list saliency, depth or neither")
    if not isinstance(training, dict | None):
        raise ValueError("training must hold facts by name")
    if not isinstance(recipe := record.get("recipe", {}), dict):
        raise ValueError("recipe must hold settings by name")
    if not isinstance(published := record.get("published"), str | None):
        raise ValueError("published must be a digest")
    try:
        provenance = Provenance.from_json(record.get("provenance"))
    except ValueError as error:
        raise ValueError(f"its provenance is garbled: {error}") from error
    config = _config(record.get("model"))
    return Header(config, frozenset(untrained), provenance, training, recipe, published)


def parse_header(text: str, name: object) -> Header:
    try:
        return _header(json.loads(text), name)
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(f"the header of {name} is damaged: {error}") from error
