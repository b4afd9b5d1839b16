"""Split lists: text files that name a subset of a folder's pictures, one to a line."""

import re
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

from fastsod.data.depth import DEPTH_SUFFIXES
from fastsod.data.pairing import by_subject, stem, subject
from fastsod.errors import InputError

LIST_SUFFIXES = (".txt", ".lst", ".list")


def _read_lines(split: Path) -> list[str]:
    try:
        return split.read_text("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise InputError(f"{split} is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise InputError(f"cannot read the split list {split} ({error.strerror})") from error


def _named(entry: str, files: dict[str, list[Path]]) -> list[Path]:
    """The files that a stem, a file name or a path with either kind of slash stands for."""
    entry = entry.strip("\"'")
    path = PureWindowsPath(entry if entry.lower().endswith(DEPTH_SUFFIXES) else f"{entry}.png")
    group = files.get(subject(path), [])
    return group if len(group) == 1 else [file for file in group if stem(file) == stem(path)]


def select(files: Sequence[Path], split: Path | None, problems: list[str]) -> list[Path]:
    """Those of one folder's `files` that `split` names, in the folder's order."""
    if split is None:
        return list(files)
    groups, chosen = by_subject(files), set[Path]()
    lines = [(number, line.strip()) for number, line in enumerate(_read_lines(split), start=1)]
    for number, line in lines:
        # A name may hold spaces; failing that, the line is a photo followed by its labels.
        named = _named(line, groups) or _named(re.split(r"[\s,;]", line)[0], groups)
        chosen.update(named)
        if not named and line and not line.startswith("#"):
            problems.append(f"{split}, line {number}: {files[0].parent} has no file for {line!r}")
    if not chosen:
        raise InputError(f"{split} names none of the files in {files[0].parent}")
    return [file for file in files if file in chosen]
