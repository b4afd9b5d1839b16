"""Datasets and methods from folder trees, with the names that tables show."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from fastsod.data.dataset import LABELS
from fastsod.data.layout import Layout, LayoutFinder, dataset_name, lineage
from fastsod.data.listing import UNSUPPORTED_SUFFIXES, broken_links, files_in, subfolders
from fastsod.support.errors import InputError, name_some, raise_problems

# Benchmarks that circulate under more than one name.
ALIASES = {"njud": "nju2k", "nju2000": "nju2k", "rgbd135": "des", "stere": "stereo"}


class Truth(NamedTuple):
    """The ground truth of one table."""

    title: str
    dataset: str  # the name that folders of maps go by
    layout: Layout


def labelled(argument: str | Path) -> tuple[str | None, Path]:
    """PATH, or NAME=PATH."""
    name, _, path = str(argument).partition("=")
    return (name, Path(path)) if path and not Path(argument).exists() else (None, Path(argument))


def _spelling(name: str) -> str:
    return re.sub(r"[-_ ]", "", unicodedata.normalize("NFC", name).casefold())


def _key(name: str) -> str:
    return ALIASES.get(_spelling(name), _spelling(name))


def _lists_for(path: Path, splits: Sequence[str], paths: Sequence[Path]) -> list[str]:
    """Of several lists, one that lies in some of the datasets is for those alone."""
    owners = {
        split: [at for at in paths if Path(split).resolve().is_relative_to(at.resolve())]
        for split in splits
        if len(splits) > 1 and Path(split).is_file()
    }
    return [split for split in splits if path in (owners.get(split) or paths)] or ["auto"]


def _titled(found: Sequence[tuple[str, Layout]], lists_are_named: bool) -> list[Truth]:
    """A table is called after its dataset, and after its list if it could be taken for another."""
    truths: dict[str, Truth] = {}
    for name, layout in found:
        splits = {item.split for other, item in found if other == name}
        title = name
        if layout.split and (lists_are_named or len(splits) > 1):
            is_clear = sum(bool(split and split.name == layout.split.name) for split in splits) == 1
            title = f"{name} ({layout.split.name if is_clear else layout.split})"
        namesakes = [
            item.layout for item in truths.values() if _spelling(item.dataset) == _spelling(name)
        ]
        if other := next((item for item in namesakes if item.folders != layout.folders), None):
            raise InputError(
                f"{other.name} and {layout.name} are both called {name}; name them as --gt NAME=DIR"
            )
        truths[title] = Truth(title, name, layout)
    return list(truths.values())


def find_datasets(
    arguments: Sequence[str | Path], role: str, splits: Sequence[str], notes: list[str]
) -> list[Truth]:
    problems: list[str] = []
    found: list[tuple[str, Layout]] = []
    given = [labelled(argument) for argument in arguments]
    for label, path in given:
        for split in _lists_for(path, splits, [path for _, path in given]):
            layouts = LayoutFinder("val", split, sought=role, notes=notes)(path, problems)
            if label and len(layouts) > 1:
                raise InputError(
                    f"{path} holds {len(layouts)} datasets, so it cannot be named {label}"
                )
            for layout in layouts:
                folder = layout.folders[role]
                name = dataset_name(folder.absolute().parent if len(layout.folders) > 1 else folder)
                found.append((label or name, layout))
    raise_problems(problems)
    return _titled(found, lists_are_named=len(splits) > 1)


def _folders_of_maps(
    folder: Path, role: str, above: frozenset[Path], notes: list[str]
) -> Iterator[Path]:
    raise_problems(broken_links(folder))
    if files_in(folder, (*LABELS[role][1], *UNSUPPORTED_SUFFIXES)):
        yield folder
        return
    for child in subfolders(folder):
        if child.resolve() in (lineal := above | {folder.resolve()}):
            notes.append(f"Not used, being a link to a folder above it: {child}")
        else:
            yield from _folders_of_maps(child, role, lineal, notes)


def dataset_among(names: Sequence[str], datasets: Sequence[str]) -> str | None:
    """The first that one of `names` stands for. Its own spelling comes before another's alias."""
    matches = (
        dataset
        for name in names
        for fold in (_spelling, _key)
        for dataset in datasets
        if fold(name) == fold(dataset)
    )
    return next(matches, None)


def find_maps(
    argument: str | Path, role: str, datasets: Sequence[str], notes: list[str]
) -> Iterator[tuple[str, str, Path]]:
    """Each method, dataset and folder in a tree of METHOD/DATASET or DATASET/METHOD."""
    label, root = labelled(argument)
    if not (folders := list(_folders_of_maps(root, role, frozenset(), notes))):
        raise InputError(f"{root} holds no maps")
    above = lineage(root)
    matches = {
        folder: dataset_among([*reversed(folder.relative_to(root).parts), *above[:2]], datasets)
        for folder in folders
    }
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
