"""Listing a folder's pictures, and matching them with another folder's by name."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

from fastsod.errors import InputError, name_some, raise_problems

IMAGE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".tif", ".tiff"),
    *(".webp", ".avif", ".gif", ".ppm", ".pgm"),
)

_ROLE = "(?:image|img|rgb|depth|gt|mask|left|ori)"
_ROLE_AFFIXES = re.compile(rf"^{_ROLE}[_-]|(?:[_-]{_ROLE})+$", re.IGNORECASE)


def is_hidden(name: str) -> bool:
    return name.startswith((".", "__MACOSX"))


def subfolders(folder: Path) -> list[Path]:
    with os.scandir(folder) as entries:
        names = [entry.name for entry in entries if entry.is_dir() and not is_hidden(entry.name)]
    return [folder / name for name in sorted(names)]


def files_in(folder: Path, suffixes: Collection[str] = IMAGE_SUFFIXES) -> list[Path]:
    """The folder's own files of those types, sorted, without system litter."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    with os.scandir(folder) as entries:
        names = [entry.name for entry in entries if not (is_hidden(entry.name) or entry.is_dir())]
    return [folder / name for name in sorted(names) if name.lower().endswith(tuple(suffixes))]


def list_files(folder: Path, suffixes: Collection[str] = IMAGE_SUFFIXES) -> list[Path]:
    """`files_in`, for a folder that must have some."""
    if not (files := files_in(folder, suffixes)):
        raise InputError(f"{folder} holds no {', '.join(suffixes)} file")
    return files


def stem(path: PurePath) -> str:
    return unicodedata.normalize("NFC", path.stem)  # macOS stores accents decomposed


def subject(path: PurePath) -> str:
    """The stem without its role: a_left.jpg, a_GT.png and depth_a.png are all about a."""
    return _ROLE_AFFIXES.sub("", stem(path))


def by_subject(paths: Sequence[Path]) -> dict[str, list[Path]]:
    groups = defaultdict(list)
    for path in paths:
        groups[subject(path)].append(path)
    return dict(groups)


class Pairing(NamedTuple):
    """Each path has a partner or a problem."""

    partners: dict[Path, Path]
    problems: dict[Path, str]
    missing: set[Path]  # paths whose problem is that there is no candidate
    spare: list[Path]  # candidates about which there is no path


def pair(paths: Sequence[Path], candidates: Sequence[Path], role: str) -> Pairing:
    """Find the one candidate that belongs to each path."""
    groups, offers = by_subject(paths), by_subject(candidates)
    pairing = Pairing(
        {}, {}, set(), [file for name in offers if name not in groups for file in offers[name]]
    )
    for name, group in groups.items():
        for path in group:
            twins, matches = group, offers.get(name, [])
            if len(group) > 1:  # The affix is what tells these apart, so it is not a role.
                twins = [other for other in group if stem(other) == stem(path)]
                matches = [match for match in matches if stem(match) == stem(path)]
            if len(twins) > 1:
                problem = f"{name_some(twins)} have the same name; remove or rename one"
            elif len(matches) > 1:
                problem = f"{path} has more than one {role}: {name_some(matches)}"
            elif not matches:
                problem = f"{candidates[0].parent} has no {role} for {path.name}"
                pairing.missing.add(path)
            else:
                pairing.partners[path] = matches[0]
                continue
            pairing.problems[path] = problem
    return pairing


def find_partners(paths: Sequence[Path], candidates: Sequence[Path], role: str) -> list[Path]:
    """`pair`, where every path must have its partner."""
    partners, problems, *_ = pair(paths, candidates, role)
    raise_problems(list(dict.fromkeys(problems.values())))
    return [partners[path] for path in paths]
