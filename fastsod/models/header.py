"""The JSON inside a weight file, checked before anything is built from it."""

import json
import reprlib
from collections.abc import Callable
from dataclasses import MISSING, asdict, fields
from typing import Any, NamedTuple

from fastsod.errors import InputError
from fastsod.models.encoders import LEVELS
from fastsod.models.network import ModelConfig
from fastsod.models.presets import LARGEST_IMAGE_SIZE, SMALLEST_IMAGE_SIZE
from fastsod.models.provenance import Provenance

FORMAT_VERSION = 2  # Format 1 lacks only settings that have defaults.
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
_RULES: dict[str, tuple[Callable[[Any], bool], str]] = {
    "architecture": (lambda value: value in ("dmsf", "wgi", "dmra"), "dmsf, wgi or dmra"),
    "backbone": (lambda value: isinstance(value, str), "a timm model's name"),
    "image_size": (_is_size, _SIZE),
    "encoder_size": (lambda value: value is None or _is_size(value), _SIZE),
    "context_width": (_is_width, _WIDTH),
    "fusion_width": (_is_width, _WIDTH),
    "widest_level": (lambda value: value is None or _is_width(value), _WIDTH),
    "decoder_widths": (
        lambda value: (
            isinstance(value, list) and len(value) == LEVELS and all(map(_is_width, value))
        ),
        f"{LEVELS} widths, each {_WIDTH}",
    ),
}
_SWITCH: tuple[Callable[[Any], bool], str] = (lambda value: type(value) is bool, "true or false")


class Header(NamedTuple):
    config: ModelConfig
    untrained: frozenset[str]  # the outputs that never had labels to learn from
    provenance: Provenance
    training: dict[str, Any] | None  # the trainer's own facts

    def as_text(self) -> str:
        return json.dumps(
            {
                "format": FORMAT_VERSION,
                "depth": DEPTH_CONVENTION,
                "model": asdict(self.config),
                "untrained": sorted(self.untrained),
                "training": self.training,
                "provenance": self.provenance.as_json(),
            }
        )


def _config(settings: object) -> ModelConfig:
    if not isinstance(settings, dict):
        raise ValueError("it describes no model")
    known = {item.name: item for item in fields(ModelConfig)}
    if unknown := settings.keys() - known.keys():
        raise ValueError(f"it has an unknown setting {reprlib.repr(min(unknown))}")
    for name, item in known.items():
        holds, rule = _RULES.get(name, _SWITCH)
        if (name in settings or item.default is MISSING) and not holds(settings.get(name)):
            raise ValueError(f"{name} must be {rule}, not {reprlib.repr(settings.get(name))}")
    as_tuples: dict[str, Any] = {
        name: tuple(item) for name, item in settings.items() if isinstance(item, list)
    }
    return ModelConfig(**settings | as_tuples)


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
    try:
        provenance = Provenance.from_json(record.get("provenance"))
    except ValueError as error:
        raise ValueError(f"its provenance is garbled: {error}") from error
    return Header(_config(record.get("model")), frozenset(untrained), provenance, training)


def parse_header(text: str, name: object) -> Header:
    try:
        return _header(json.loads(text), name)
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(f"the header of {name} is damaged: {error}") from error
