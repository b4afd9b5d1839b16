"""Datasets and methods from folder trees, with the names that tables show."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from fastsod.data.dataset import LABELS
from fastsod.data.layout import DEEPEST_NESTING, Layout, LayoutFinder, is_generic
from fastsod.data.pairing import files_in, subfolders
from fastsod.errors import InputError, name_some, raise_problems


def labelled(argument: str | Path) -> tuple[str | None, Path]:
    """PATH, or NAME=PATH."""
    name, _, path = str(argument).partition("=")
    return (name, Path(path)) if path and not Path(argument).exists() else (None, Path(argument))


def _key(name: str) -> str:
    return re.sub(r"[-_ ]", "", unicodedata.normalize("NFC", name).casefold())


def _lineage(folder: Path) -> list[str]:
    """The names from `folder` up to the root."""
    return [part for part in reversed(folder.absolute().parts) if part != ".."]


def find_datasets(arguments: Sequence[str | Path], role: str, split: str) -> dict[str, Layout]:
    """By name: that of the nearest folder which says more than "masks" or "test"."""
    problems: list[str] = []
    found: list[tuple[str, Layout]] = []
    for label, path in map(labelled, arguments):
        layouts = LayoutFinder("val", split, sought=role)(path, problems)
        if label and len(layouts) > 1:
            raise InputError(f"{path} holds {len(layouts)} datasets, so it cannot be named {label}")
        for layout in layouts:
            names = _lineage(layout.folders[role])[len(layout.folders) > 1 :]
            found.append((label or next(n for n in names if not is_generic(n)), layout))
    raise_problems(problems)
    firsts: dict[str, Layout] = {}
    for name, layout in found:
        if (first := firsts.setdefault(_key(name), layout)) != layout:
            raise InputError(
                f"{first.name} and {layout.name} are both called {name}; name them as --gt NAME=DIR"
            )
    return dict(found)


def _folders_of_maps(folder: Path, role: str, nesting: int = DEEPEST_NESTING) -> Iterator[Path]:
    if files_in(folder, LABELS[role][1]):
        yield folder
    elif nesting:
        for child in subfolders(folder):
            yield from _folders_of_maps(child, role, nesting - 1)


def find_maps(
    argument: str | Path, role: str, datasets: Sequence[str], notes: list[str]
) -> Iterator[tuple[str, str, Path]]:
    """Each method, dataset and folder in a tree of METHOD/DATASET or DATASET/METHOD."""
    label, root = labelled(argument)
    if not (folders := list(_folders_of_maps(root, role))):
        raise InputError(f"{root} holds no maps")
    by_key = {_key(name): name for name in datasets}
    above = _lineage(root)
    matches = {}
    for folder in folders:
        names = [*reversed(folder.relative_to(root).parts), *above[:2]]
        matches[folder] = next((by_key[_key(name)] for name in names if _key(name) in by_key), None)
    if not any(matches.values()):
        if len(datasets) > 1:
            raise InputError(f"no folder in {root} is named after one of {name_some(datasets)}")
        matches = dict.fromkeys(folders, datasets[0])
    if unmatched := [folder for folder, dataset in matches.items() if dataset is None]:
        notes.append(f"Not scored, being named after no dataset: {name_some(unmatched)}")
    for folder, dataset in matches.items():
        if dataset is not None:
            inside = [
                name for name in folder.relative_to(root).parts if _key(name) != _key(dataset)
            ]
            outside = next(name for name in above if _key(name) != _key(dataset))
            yield "/".join([label, *inside] if label else inside) or outside, dataset, folder
