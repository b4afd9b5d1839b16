"""Listing a folder's pictures, and matching them with another folder's by name."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from fastsod.errors import InputError, name_some

IMAGE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".tif", ".tiff"),
    *(".webp", ".avif", ".gif", ".ppm", ".pgm"),
)

_ROLE = "(?:image|img|rgb|depth|gt|mask|left|ori)"
_ROLE_AFFIXES = re.compile(rf"^{_ROLE}[_-]|(?:[_-]{_ROLE})+$", re.IGNORECASE)


def is_hidden(path: Path) -> bool:
    return path.name.startswith((".", "__MACOSX"))


def list_files(folder: Path, suffixes: Collection[str] = IMAGE_SUFFIXES) -> list[Path]:
    """The folder's own files of those types, sorted, without system litter."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    files = [path for path in folder.iterdir() if path.suffix.lower() in suffixes]
    files = [path for path in files if not is_hidden(path) and not path.is_dir()]
    if not files:
        raise InputError(f"{folder} holds no {', '.join(suffixes)} file")
    return sorted(files, key=lambda path: path.name)


def stem(path: Path) -> str:
    return unicodedata.normalize("NFC", path.stem)  # macOS stores accents decomposed


def _by_subject(paths: Sequence[Path]) -> dict[str, list[Path]]:
    """Group by stem without its role: a_left.jpg, a_GT.png and depth_a.png are all about a."""
    groups = defaultdict(list)
    for path in paths:
        groups[_ROLE_AFFIXES.sub("", stem(path))].append(path)
    return groups


def find_partners(paths: Sequence[Path], candidates: Sequence[Path], role: str) -> list[Path]:
    """The one candidate that belongs to each path. Candidates may be left over; paths may not."""
    offers = _by_subject(candidates)
    partners: dict[Path, Path] = {}
    for subject, group in _by_subject(paths).items():
        stems = [stem(path) for path in group]
        for path, own_stem in zip(group, stems, strict=True):
            if stems.count(own_stem) > 1:
                twins = [other for other in group if stem(other) == own_stem]
                raise InputError(f"{name_some(twins)} have the same name; remove or rename one")
            matches = offers.get(subject, [])
            if len(group) > 1:  # The affix is what tells these apart, so it is not a role.
                matches = [match for match in matches if stem(match) == own_stem]
            if len(matches) > 1:
                raise InputError(f"{path} has more than one {role}: {name_some(matches)}")
            if matches:
                partners[path] = matches[0]
    if missing := [path.name for path in paths if path not in partners]:
        raise InputError(f"{candidates[0].parent} has no {role} for {name_some(missing)}")
    return [partners[path] for path in paths]
