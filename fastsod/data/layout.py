"""Finding datasets, and their folders of photos, masks and depth maps, from folder names."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

from fastsod.data.depth import DEPTH_SUFFIXES
from fastsod.data.pairing import IMAGE_SUFFIXES, files_in, is_hidden, subfolders
from fastsod.data.splits import LIST_SUFFIXES
from fastsod.errors import InputError, name_some, noting, raise_problems

Item = TypeVar("Item")
Purpose = Literal["train", "val"]

# A name takes the first role or part that has one of its words: depth_real is depth.
ROLE_WORDS = {
    "mask": {"mask", "masks", "gt", "gts", "groundtruth", "truth", "labels"},
    "depth": {"depth", "depths", "rawdepth", "rds"},
    "image": {"image", "images", "img", "imgs", "rgb", "real", "photos"},
}
PART_WORDS = {
    "train": {"train", "training", "trainset", "tr"},
    "val": {"val", "valid", "validation"},
    "test": {"test", "testing", "testset", "te"},
}
PARTS_BY_PREFERENCE = {"train": ("train",), "val": ("val", "test")}
DEEPEST_NESTING = 3


class Layout(NamedTuple):
    name: str
    folders: Mapping[str, Path]  # by role
    split: Path | None


def _meaning(name: str, vocabulary: Mapping[str, set[str]]) -> str | None:
    words = set(re.findall("[a-z]+", name.lower()))
    return next((meaning for meaning, known in vocabulary.items() if words & known), None)


def _part(path: Path) -> str | None:
    return _meaning(re.sub("(?<=[a-z])(?=[A-Z])", " ", path.name), PART_WORDS)  # TestDataset


def is_generic(name: str) -> bool:
    """Whether a folder's name says only what it holds, as test_masks does."""
    words = set(re.findall(r"[^\W_]+", name.lower()))
    return bool(words) and words <= set().union(*ROLE_WORDS.values(), *PART_WORDS.values())


def _holds_pictures(folder: Path) -> bool:
    names = (name for _, _, files in os.walk(folder) for name in files if not is_hidden(name))
    return any(name.lower().endswith(DEPTH_SUFFIXES) for name in names)


@dataclass(frozen=True)
class LayoutFinder:
    """Finds the datasets at a path. Where there are parts, it takes those for its `purpose`."""

    purpose: Purpose | None = None  # None takes every part.
    split: str = "auto"  # "all", or a list's path, or its name inside each dataset
    folder_names: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by role
    sought: str | None = None  # the one role needed; a plain folder of its files is then a dataset

    def __call__(self, path: Path, problems: list[str]) -> list[Layout]:
        """`path` is a dataset, a folder of datasets, or a split list in or just below a dataset."""
        with noting(problems):
            if path.is_dir():
                return self._with_sought(self._in_folder(path, problems, DEEPEST_NESTING), path)
            if not (path.is_file() and path.suffix.lower() in LIST_SUFFIXES):
                raise InputError(f"the dataset {path} is not a folder or a split list")
            for folder in path.absolute().parents[:DEEPEST_NESTING]:
                if folders := self._role_folders(subfolders(folder)):
                    return self._with_sought([Layout(str(path), folders, path)], path)
            raise InputError(f"{path} lies in no dataset; give the dataset, and --split the list")
        return []

    def is_dataset(self, folder: Path) -> bool:
        return bool(self._candidates(subfolders(folder)))

    def _with_sought(self, layouts: list[Layout], path: Path) -> list[Layout]:
        useful = [item for item in layouts if self.sought in (None, *item.folders)]
        if layouts and not useful:
            raise InputError(f"{path} has no {self.sought} folder")
        return useful

    def _role(self, folder: Path) -> tuple[str | None, bool]:
        """The folder's role, and whether an option gave it."""
        for role, names in self.folder_names.items():
            if folder.name.casefold() in (Path(name).name.casefold() for name in names):
                return role, True
        return _meaning(folder.name, ROLE_WORDS), False

    def _candidates(self, children: Sequence[Path]) -> dict[str, list[Path]]:
        """The folders that could have each role; nothing if they make no dataset."""
        guessed: dict[str, list[Path]] = defaultdict(list)
        named: dict[str, list[Path]] = defaultdict(list)
        for child in children:
            role, is_named = self._role(child)
            if role is not None:
                (named if is_named else guessed)[role].append(child)
        found = {**guessed, **named}
        return found if self.sought in found or ("image" in found and len(found) > 1) else {}

    def _role_folders(self, children: Sequence[Path]) -> dict[str, Path]:
        candidates = self._candidates(children)
        for role, (first, *others) in candidates.items():
            if others:
                raise InputError(
                    f"{first} and {others[0]} both look like the {role} folder; "
                    + (
                        "give the one that you mean"
                        if self.sought
                        else f"name one with --{role}-folder"
                    )
                )
        return {role: first for role, (first,) in candidates.items()}

    def _for_purpose(self, parts: Sequence[tuple[str | None, Item]], folder: Path) -> list[Item]:
        if self.purpose is None:
            return [item for _, item in parts]
        present = {part for part, _ in parts}
        wanted = [part for part in PARTS_BY_PREFERENCE[self.purpose] if part in present][:1]
        chosen = [item for part, item in parts if part is None or part in wanted]
        if parts and not chosen:
            raise InputError(
                f"{folder} has a {' and a '.join(sorted(map(str, present)))} part but no "
                f"{' or '.join(PARTS_BY_PREFERENCE[self.purpose])} part; give the one that you "
                "mean, or pass --split all"
            )
        return chosen

    def _split_up(self, name: str, folder: Path, folders: dict[str, Path]) -> list[Layout]:
        if self.split == "all":
            return [Layout(name, folders, None)]
        if self.split != "auto":
            lists = [inside if (inside := folder / self.split).is_file() else Path(self.split)]
        else:
            found = [(file.stem.lower(), file) for file in files_in(folder, LIST_SUFFIXES)]
            lists = self._for_purpose([item for item in found if item[0] in PART_WORDS], folder)
        layouts = [Layout(f"{name} ({split.name})", folders, split) for split in lists]
        return layouts or [Layout(name, folders, None)]

    def _in_folder(self, folder: Path, problems: list[str], nesting: int) -> list[Layout]:
        children = subfolders(folder)
        suffixes = DEPTH_SUFFIXES if self.sought == "depth" else IMAGE_SUFFIXES
        if self.sought and (not children or files_in(folder, suffixes)):
            split = None if self.split in ("auto", "all") else Path(self.split)
            return [Layout(str(folder), {self.sought: folder}, split)]
        candidates = self._candidates(children)
        photo_folders = candidates.get("image") or candidates.get(self.sought or "", [])
        parts = {_part(child) for child in photo_folders}
        if None not in parts and len(parts) == len(photo_folders) > 1:  # train_images, test_images
            return [
                Layout(f"{folder} ({part})", self._part_folders(folder, children, part), None)
                for part in self._for_purpose(
                    [(part, part) for part in PART_WORDS if part in parts], folder
                )
            ]
        if photo_folders:
            return self._split_up(str(folder), folder, self._role_folders(children))

        nested = [child for child in children if nesting and _holds_pictures(child)]
        if not (nested if self.sought else any(map(subfolders, nested))):
            names = name_some([child.name for child in children]) or "no folders"
            raise InputError(
                f"{folder} must hold images/ with masks/, depth/ or both, but has {names}; "
                "--image-folder, --mask-folder and --depth-folder take other names"
            )
        layouts = []
        parts_by_child = [(None if self.split == "all" else _part(c), c) for c in nested]
        for child in self._for_purpose(parts_by_child, folder):
            with noting(problems):
                layouts += self._in_folder(child, problems, nesting - 1)
        return layouts

    def _part_folders(self, folder: Path, children: Sequence[Path], part: str) -> dict[str, Path]:
        if folders := self._role_folders([child for child in children if _part(child) == part]):
            return folders
        raise InputError(f"{folder} has no masks or depth for its {part} photos")


def check_names_were_found(names: Mapping[str, Sequence[str]], layouts: Sequence[Layout]) -> None:
    """A mistyped folder name must not leave a dataset quietly without its labels."""
    found = {path.name.casefold() for layout in layouts for path in layout.folders.values()}
    raise_problems(
        [
            f"no dataset has a folder called {name}, which --{role}-folder names"
            for role, given in names.items()
            for name in given
            if Path(name).name.casefold() not in found
        ]
    )


def locate(folder: Path, role: str, split: str = "auto") -> Layout:
    """A plain folder of `role` files, or else the one dataset there that is meant for scoring."""
    problems: list[str] = []
    layouts = LayoutFinder("val", split, sought=role)(folder, problems)
    raise_problems(problems)
    if len(layouts) > 1:
        raise InputError(f"{folder} holds {name_some([item.name for item in layouts])}; give one")
    return layouts[0]
