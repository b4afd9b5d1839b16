"""Recipes: training settings in TOML files, shipped here or written by users."""

import json
import os
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fastsod.support.aliases import Record
from fastsod.support.errors import InputError

SHIPPED = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}
RECORD_KEYS = ("format", "versions", "working_folder", "out")  # in a run's config, not settings
CONFIG_FORMAT = 4  # Format 1 has no such key.
# Runs of earlier formats did these without being asked. All else that they lack has a default.
BEFORE_FORMAT_3 = {"allow_overlap": True, "label_orientation": ["shown"]}
LENGTHS = {"steps", "epochs"}  # two ways to say one thing
LARGEST_FILE = 2**22
DEEPEST_BASES = 32


def overlaid(lower: Mapping[str, Any], upper: Mapping[str, Any]) -> Record:
    """`upper`'s settings over `lower`'s."""
    has_length = any(upper.get(name) is not None for name in LENGTHS)
    kept = {name: item for name, item in lower.items() if not (has_length and name in LENGTHS)}
    return kept | dict(upper)


def find_recipe(name: str | Path, folder: Path = Path()) -> Path:
    """A shipped recipe, or a file relative to `folder`."""
    if str(name) in SHIPPED:
        return SHIPPED[str(name)]
    if not os.path.isfile(folder / name):  # noqa: PTH113  (Path's raises for a long name.)
        raise InputError(f"there is no recipe {name}; give a file, or one of {', '.join(SHIPPED)}")
    return folder / name


def parse_file(path: Path) -> Record:
    """A TOML recipe, or a run's config.json, as it stands."""
    if path.stat().st_size > LARGEST_FILE:
        raise InputError(f"{path} is too large to be a recipe")
    try:
        text = path.read_text("utf-8-sig")
        content = json.loads(text) if path.suffix.lower() == ".json" else tomllib.loads(text)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"cannot read {path}: {error}") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold settings by name")
    if content.get("format", 1) not in range(1, CONFIG_FORMAT + 1):
        raise InputError(f"{path} has format {content['format']}; upgrade fastsod to read it")
    if "versions" in content and content.get("format", 1) < 3:
        return BEFORE_FORMAT_3 | content
    return content


def _expanded(table: Any, path: Path, readers: Sequence[Path]) -> Record:
    if not isinstance(table, dict):
        raise InputError(f"each of the stages in {path} must be a table: [[stages]]")
    settings = {key: value for key, value in table.items() if key not in RECORD_KEYS}
    if isinstance(stages := settings.get("stages"), list):
        if any(isinstance(stage, dict) and "stages" in stage for stage in stages):
            raise InputError(f"a stage in {path} has stages of its own")
        settings["stages"] = [_expanded(stage, path, readers) for stage in stages]
    if "base" not in settings:
        return settings
    base = find_recipe(str(settings.pop("base")), path.parent)
    return overlaid(read_recipe(base, (*readers, path.resolve())), settings)


def read_recipe(name: str | Path, readers: Sequence[Path] = ()) -> Record:
    """A recipe's settings, over those of the recipe that its `base` names."""
    path = find_recipe(name)
    if path.resolve() in readers:
        raise InputError(f"{path} is its own base")
    if len(readers) > DEEPEST_BASES:
        raise InputError(f"{path} lies under more than {DEEPEST_BASES} recipes")
    return _expanded(parse_file(path), path, readers)


def parse_assignment(text: str) -> tuple[str, Any]:
    """KEY=VALUE, with the value as in a recipe, except that a word needs no quotes."""
    key, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--set takes KEY=VALUE, not {text!r}")
    key = key.strip().replace("-", "_")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except (ValueError, RecursionError):
        return key, value
