"""The pictures and videos below a folder that `predict` is given, and what else is there."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from fastsod.data import splits
from fastsod.data.layout import Layout, LayoutFinder, role_by_files, role_of
from fastsod.data.listing import (
    DEPTH_SUFFIXES,
    IMAGE_SUFFIXES,
    UNSUPPORTED_SUFFIXES,
    VIDEO_SUFFIXES,
    broken_links,
    files_in,
    has_suffix,
    subfolders,
)
from fastsod.data.masks import MaskReader
from fastsod.data.pairing import subject
from fastsod.support.errors import InputError, noting

MEDIA_SUFFIXES = (*IMAGE_SUFFIXES, *VIDEO_SUFFIXES, *UNSUPPORTED_SUFFIXES)
MASKS_TRIED = 3


class Group(NamedTuple):
    """Files of one folder."""

    below: Path  # where their results go, below --out
    files: list[Path]
    dataset: Layout | None = None  # of which they are the photos


def _pairs_with(photos: Path, labels: Path) -> bool:
    """Whether most of the smaller folder's names are in the other too."""
    names = [{subject(file) for file in files_in(at, DEPTH_SUFFIXES)} for at in (photos, labels)]
    return 2 * len(names[0] & names[1]) > min(map(len, names))


def _holds_masks(folder: Path) -> bool:
    """Cameras give unrelated photos the same names, so pairing alone does not show it."""
    for file in files_in(folder)[:MASKS_TRIED]:
        with noting([]):
            return bool(MaskReader(is_given=True)(file))
    return False


def _dataset_folders(children: Sequence[Path]) -> list[Path]:
    """Those that have a role's name and pair with one another. Real estate/ has only the name."""
    paired = set()
    photo_folders = [child for child in children if role_of(child) == "image"]
    label_folders = [child for child in children if role_of(child) in ("mask", "depth")]
    if photo_folders and not label_folders:
        label_folders = [child for child in children if not role_of(child) and role_by_files(child)]
    for photos, labels in itertools.product(photo_folders, label_folders):
        with noting([]):  # A folder that cannot be listed is named when it is walked.
            if _pairs_with(photos, labels) and (role_of(labels) != "mask" or _holds_masks(labels)):
                paired |= {photos, labels}
    return sorted(paired)


@dataclass
class Walker:
    split: str
    avoided: set[Path]  # resolved folders that hold the command's own results or depth
    problems: list[str] = field(default_factory=list)  # that stop the command before it writes
    failures: list[str] = field(default_factory=list)  # of folders that cannot be entered
    passed_over: dict[str, list[object]] = field(default_factory=dict)  # by reason
    notes: list[str] = field(default_factory=list)

    def pass_over(self, reason: str, names: Sequence[object]) -> None:
        if names:
            self.passed_over.setdefault(reason, []).extend(names)

    def __call__(self, root: Path) -> list[Group]:
        """A dataset stands for its photos. Any other folder is followed into its subfolders."""
        self._root, self._visited = root.resolve(), {root.resolve()}
        return list(self._walk(root, Path()))

    def _own_files(self, folder: Path, split: Path | None) -> list[Path]:
        everything = files_in(folder, None)
        media = [file for file in everything if has_suffix(file, MEDIA_SUFFIXES)]
        others = [file for file in everything if not has_suffix(file, MEDIA_SUFFIXES)]
        self.pass_over("not being named as pictures or videos", [f for f in others if f.exists()])
        if not media or split is None:
            return media
        chosen = splits.select(media, split, self.problems)
        self.notes.append(f"{split} names {len(chosen)} of the {len(media)} files in {folder}")
        return chosen

    def _is_new(self, folder: Path) -> bool:
        real = folder.resolve()
        if real in self.avoided:
            self.pass_over("being what --out or --depth names", [folder])
            return False
        # A link to a folder below the root gives way to that folder, whichever comes first.
        if real in self._visited or (folder.is_symlink() and real.is_relative_to(self._root)):
            self.pass_over("being links to folders that are read already", [folder])
            return False
        self._visited.add(real)
        return True

    def _datasets(self, folder: Path, paired: Sequence[Path], below: Path) -> Iterator[Group]:
        finder = LayoutFinder("val", self.split, notes=self.notes)
        with noting(self.problems):
            for layout in finder.dataset_in(folder, paired):
                photos = layout.folders["image"]
                yield Group(below, self._own_files(photos, layout.split), layout)
                for child in filter(self._is_new, subfolders(photos)):
                    if layout.split is None:
                        yield from self._walk(child, below / child.name)
                    else:
                        self.pass_over(f"being outside {layout.split}", [child])

    def _walk(self, folder: Path, below: Path) -> Iterator[Group]:
        try:
            children = subfolders(folder)
        except InputError as error:
            self.failures.append(str(error))
            return
        self.failures += broken_links(folder)
        paired = _dataset_folders(children)
        split = None if paired or self.split in ("auto", "all") else Path(self.split)
        yield Group(below, self._own_files(folder, split))
        yield from self._datasets(folder, paired, below)
        photo_folders = [child for child in paired if role_of(child) == "image"]
        labels = [child for child in paired if child not in photo_folders]
        for child in (child for child in children if child not in paired):
            is_label = False
            with noting([]):
                is_label = any(_pairs_with(photos, child) for photos in photo_folders)
            if is_label:  # such as edges/ or HHA/
                labels.append(child)
            elif self._is_new(child):
                yield from self._walk(child, below / child.name)
        self.pass_over("being a dataset's labels", labels)
