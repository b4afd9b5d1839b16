"""Split lists: text files that name a subset of a folder's pictures, one to a line."""

import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from fastsod.data.listing import DEPTH_SUFFIXES, UNSUPPORTED_SUFFIXES
from fastsod.data.pairing import by_subject, stem, subject
from fastsod.support.errors import InputError

LIST_SUFFIXES = (".txt", ".lst", ".list")
TABLE_SUFFIXES = (".csv", ".tsv")  # read as lists only when the user names them
LONGEST_LINE = 10_000

_SUFFIXES = (*DEPTH_SUFFIXES, *UNSUPPORTED_SUFFIXES)
_SUFFIX = "|".join(map(re.escape, _SUFFIXES))
# A column is quoted, or runs up to a delimiter, or up to a space after a picture's suffix.
_COLUMN = re.compile(
    rf"""\s*(?:"([^"]*)"|'([^']*)'(?![^\s,;])|([^,;\t]*?(?:{_SUFFIX})(?=\s)|[^,;\t]+))""",
    re.IGNORECASE,
)


def _read_lines(split: Path) -> list[str]:
    try:
        return split.read_text("utf-8-sig").split("\n")
    except UnicodeDecodeError:
        raise InputError(f"{split} is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise InputError(f"cannot read the split list {split} ({error.strerror})") from error


def _is_file_name(entry: str) -> bool:
    return entry.lower().endswith(_SUFFIXES)


def _as_path(entry: str) -> PurePosixPath:
    """A stem, a file name, or a path with either kind of slash."""
    name = re.split(r"[/\\]", entry)[-1]
    return PurePosixPath(name if _is_file_name(name) else f"{name}.png")


class _Folder:
    def __init__(self, files: Sequence[Path]) -> None:
        self.groups = by_subject(files)
        self.names_have_spaces = any(" " in name for name in self.groups)

    def named(self, entry: str) -> list[Path]:
        group = self.groups.get(subject(path := _as_path(entry)), [])
        return group if len(group) == 1 else [file for file in group if stem(file) == stem(path)]

    def columns(self, line: str) -> list[str]:
        columns = [text for found in _COLUMN.findall(line) if (text := "".join(found).strip())]
        if not columns:
            return []
        # A name may hold commas. A bare space parts columns only where no name holds one.
        if not _is_file_name(columns[0]) and re.search("[,;]", stem(_as_path(line))):
            columns = [line] if self.named(line) else columns
        words = columns[0].split()
        is_paths = len(words) > 1 and all(re.search(r"[/\\]", word) for word in words)
        if (is_paths or not self.names_have_spaces) and self.named(words[0]):
            return [*words, *columns[1:]]
        return columns

    def disagrees(self, column: str, chosen: list[Path]) -> bool:
        """Whether a further column is the label of another picture. Most are notes or classes."""
        if not (_is_file_name(column) or (re.search(r"[/\\]", column) and self.named(column))):
            return False
        if named := self.named(column):
            return subject(named[0]) != subject(chosen[0])
        return subject(chosen[0]) not in stem(_as_path(column))  # as in a_edge.png


def select(files: Sequence[Path], split: Path | None, problems: list[str]) -> list[Path]:
    """Those of one folder's `files` that `split` names, in the folder's order."""
    if split is None:
        return list(files)
    folder, chosen, faults = _Folder(files), set[Path](), []
    for number, line in enumerate(map(str.strip, _read_lines(split)), start=1):
        if len(line) > LONGEST_LINE:
            raise InputError(f"{split}, line {number}: a split list has one name on each line")
        if not (columns := folder.columns(line)):
            continue
        if not (named := folder.named(columns[0])):
            if not columns[0].startswith("#"):
                faults.append(f"line {number}: {files[0].parent} has no file for {columns[0]!r}")
        elif other := next((item for item in columns[1:] if folder.disagrees(item, named)), None):
            faults.append(f"line {number}: {columns[0]!r} and {other!r} are different pictures")
        else:
            chosen.update(named)
    problems += (f"{split}, {fault}" for fault in faults)
    if not chosen:
        first = f" ({faults[0]})" if faults else ""
        raise InputError(f"{split} names none of the files in {files[0].parent}{first}")
    return [file for file in files if file in chosen]
