"""What a folder holds, going by names: pictures, videos, arrays and subfolders."""

import os
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from fastsod.support.errors import InputError, name_some

IMAGE_SUFFIXES = (
    *(".png", ".apng", ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".heic", ".heif", ".hif", ".avif"),
    *(".webp", ".gif", ".bmp", ".tif", ".tiff", ".jp2", ".tga", ".qoi"),
    *(".ppm", ".pgm", ".pbm", ".pnm"),
)
ARRAY_SUFFIXES = (".npy", ".mat")
DEPTH_SUFFIXES = (*IMAGE_SUFFIXES, ".pfm", *ARRAY_SUFFIXES)
VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".qt", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".vob", ".mod"),
    *(".mts", ".m2ts", ".ts", ".3gp", ".3g2", ".wmv", ".asf", ".flv", ".ogv", ".mxf", ".dv"),
)
# Pictures and footage that need another program. Most raw files are TIFFs whose first page is a
# thumbnail, so they would open, and give a result for that.
UNSUPPORTED_SUFFIXES = (
    *(".dng", ".cr2", ".cr3", ".crw", ".nef", ".nrw", ".arw", ".sr2", ".srf", ".raf", ".orf"),
    *(".rw2", ".rwl", ".pef", ".srw", ".x3f", ".3fr", ".iiq", ".erf", ".kdc", ".mrw", ".gpr"),
    *(".raw", ".jxl", ".jxr", ".exr", ".hdr", ".psd", ".psb", ".xcf", ".kra", ".svg", ".eps"),
    *(".dcm", ".r3d", ".braw", ".insp", ".insv"),
)
_LITTER = ("thumbs.db", "desktop.ini", "@eadir")


def is_litter(name: str) -> bool:
    """Whether a file or folder is hidden, or one that an operating system leaves behind."""
    return name.startswith((".", "__MACOSX")) or name.lower() in _LITTER


def has_suffix(path: Path | os.DirEntry[str], suffixes: Collection[str]) -> bool:
    return path.name.lower().endswith(tuple(suffixes))


def _entries(folder: Path, is_wanted: Callable[[os.DirEntry[str]], bool]) -> list[Path]:
    """Making a path takes several times as long as listing it, so only the wanted become one."""
    try:
        with os.scandir(folder) as entries:
            names = [entry.name for entry in entries if is_wanted(entry)]
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"{folder} is not a folder") from None
    except OSError as error:
        raise InputError(f"cannot list {folder} ({error.strerror})") from error
    return [folder / name for name in sorted(names) if not is_litter(name)]


def _is_folder(entry: os.DirEntry[str]) -> bool:
    # os.path.isdir, unlike an entry's is_dir, is false for a link that points at itself.
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()  # noqa: PTH112


def subfolders(folder: Path) -> list[Path]:
    """Sorted, with links to folders, and without litter."""
    return _entries(folder, _is_folder)


def files_in(folder: Path, suffixes: Collection[str] | None = IMAGE_SUFFIXES) -> list[Path]:
    """The folder's own files of those types, or of any for None; sorted, and without litter."""
    return _entries(
        folder,
        lambda entry: (suffixes is None or has_suffix(entry, suffixes)) and not _is_folder(entry),
    )


def broken_links(folder: Path) -> list[str]:
    """A problem for each link that leads nowhere, and whose name could be a folder's."""
    return [
        f"{path} is a link to {path.readlink()}, which does not exist"
        for path in _entries(folder, os.DirEntry.is_symlink)
        if not has_suffix(path, (*DEPTH_SUFFIXES, *VIDEO_SUFFIXES)) and not path.exists()
    ]


def holds_pictures(folder: Path, visited: set[Path] | None = None) -> bool:
    """At any depth, through links too."""
    visited = set() if visited is None else visited
    if folder.resolve() in visited:
        return False
    visited.add(folder.resolve())
    try:
        return bool(files_in(folder, (*DEPTH_SUFFIXES, *UNSUPPORTED_SUFFIXES))) or any(
            holds_pictures(child, visited) for child in subfolders(folder)
        )
    except InputError:
        return True  # It may, and whoever looks inside will name the cause.


def list_files(
    folder: Path, suffixes: Collection[str] = IMAGE_SUFFIXES, notes: list[str] | None = None
) -> list[Path]:
    """The files of a folder of photos or labels, which must have some.

    A picture in an unsupported format is listed too, so that reading it names it, unless it has a
    readable namesake. `notes` is told of those, and of subfolders.
    """
    readable = files_in(folder, suffixes)
    others = files_in(folder, (*UNSUPPORTED_SUFFIXES, *VIDEO_SUFFIXES))
    stems = {file.stem for file in readable} if others else set()
    alone = [f for f in others if f.stem not in stems and has_suffix(f, UNSUPPORTED_SUFFIXES)]
    nested = [child.name for child in subfolders(folder) if holds_pictures(child)]
    if not (readable or alone):
        hint = f", only subfolders: {name_some(nested)}" if nested else ""
        raise InputError(f"{folder} holds no pictures{hint}")
    if notes is not None and nested:
        notes.append(f"Not used, being subfolders of {folder}: {name_some(nested)}")
    if notes is not None and (unused := sorted({*others} - {*alone})):
        notes.append(f"Not used, being videos or in unsupported formats: {name_some(unused)}")
    return sorted([*readable, *alone], key=lambda file: file.name) if alone else readable


def evenly_spaced[Item](items: Sequence[Item], most: int) -> Sequence[Item]:
    return items[:: max(1, -(-len(items) // most))]
