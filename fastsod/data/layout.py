"""Finding datasets, and their folders of photos, masks and depth maps, from folder names."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple

from fastsod.data.listing import (
    DEPTH_SUFFIXES,
    IMAGE_SUFFIXES,
    broken_links,
    files_in,
    has_suffix,
    holds_pictures,
    subfolders,
)
from fastsod.data.splits import LIST_SUFFIXES, TABLE_SUFFIXES
from fastsod.support.errors import InputError, name_some, noting, raise_problems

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


def role_of(folder: Path) -> str | None:
    return _meaning(folder.name, ROLE_WORDS)


def role_by_files(folder: Path) -> str | None:
    """For a folder whose name says nothing: the label that all its files are named as, a_Depth."""
    with noting([]):
        endings = {re.split("[_-]", file.stem)[-1] for file in files_in(folder, DEPTH_SUFFIXES)}
        roles = {_meaning(ending, ROLE_WORDS) for ending in endings}
        if roles in ({"mask"}, {"depth"}):
            return roles.pop()
    return None


def _part(path: Path) -> str | None:
    return _meaning(re.sub("(?<=[a-z])(?=[A-Z])", " ", path.name), PART_WORDS)  # TestDataset


def is_generic(name: str) -> bool:
    """Whether a folder's name says only what it holds, as test_masks does."""
    words = set(re.findall(r"[^\W_]+", name.lower()))
    return bool(words) and words <= set().union(*ROLE_WORDS.values(), *PART_WORDS.values())


def lineage(folder: Path) -> list[str]:
    """The names from `folder` up to the root. Links are not followed: the user named those."""
    absolute = folder.resolve() if ".." in folder.parts else folder.absolute()
    return list(reversed(absolute.parts))


def dataset_name(folder: Path) -> str:
    """That of the nearest folder, from this one up, which says more than "masks" or "test"."""
    return next(name for name in lineage(folder) if not is_generic(name))


def own_lists(folder: Path) -> dict[str, list[Path]]:
    """By part, a dataset's lists such as train.txt or test_list.txt."""
    lists: dict[str, list[Path]] = defaultdict(list)
    for file in files_in(folder, LIST_SUFFIXES):
        word = re.sub(r"[-_ ]?list$", "", file.stem.lower())
        for part in (part for part, words in PART_WORDS.items() if word in words):
            lists[part].append(file)
    return {
        part: [file for file in files if file.stem.lower() == part] or files
        for part, files in lists.items()
    }


@dataclass(frozen=True)
class LayoutFinder:
    """Finds the datasets at a path. Where there are parts, it takes those for its `purpose`."""

    purpose: Purpose | None = None  # None takes every part.
    split: str = "auto"  # "all", or a list's path, or its name inside each dataset
    folder_names: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by role
    sought: str | None = None  # the one role needed; a plain folder of its files is then a dataset
    notes: list[str] = field(default_factory=list)  # on all that it finds and passes over

    def __call__(self, path: Path, problems: list[str]) -> list[Layout]:
        """`path` is a dataset, a folder of datasets, or a split list in or just below a dataset."""
        with noting(problems):
            if path.is_dir():
                layouts = self._in_folder(path, problems, DEEPEST_NESTING, {path.resolve()})
                return self._with_sought(layouts, path)
            if not (path.is_file() and has_suffix(path, (*LIST_SUFFIXES, *TABLE_SUFFIXES))):
                raise InputError(f"the dataset {path} is not a folder or a split list")
            for folder in path.absolute().parents[:DEEPEST_NESTING]:
                if folders := self._role_folders(subfolders(folder)):
                    return self._with_sought([Layout(str(path), folders, path)], path)
            raise InputError(f"{path} lies in no dataset; give the dataset, and --split the list")
        return []

    def labelled_or_not(self, path: Path, problems: list[str]) -> list[Layout]:
        """As a call, except that a folder of photos alone will do."""
        is_labelled = replace(self, notes=[])(path, [])
        return (self if is_labelled else replace(self, sought="image"))(path, problems)

    def _pass_over(self, reason: str, names: Sequence[object]) -> None:
        if names and (note := f"Not used, {reason}: {name_some(names, 10)}") not in self.notes:
            self.notes.append(note)

    def _with_sought(self, layouts: list[Layout], path: Path) -> list[Layout]:
        useful = [item for item in layouts if self.sought in (None, *item.folders)]
        if layouts and not useful:
            raise InputError(f"{path} has no {self.sought} folder")
        others = [item.name for item in layouts if item not in useful]
        self._pass_over(f"having no {self.sought} folder", others)
        return useful

    def _candidates(self, children: Sequence[Path]) -> dict[str, list[Path]]:
        """The folders that could have each role; nothing if they make no dataset."""
        guessed: dict[str, list[Path]] = defaultdict(list)
        named: dict[str, list[Path]] = defaultdict(list)
        for child in children:
            for role, names in self.folder_names.items():
                if child.name.casefold() in (Path(name).name.casefold() for name in names):
                    named[role].append(child)
                    break
            else:
                if (guess := role_of(child)) and not _is_dataset_itself(child):
                    guessed[guess].append(child)
        found = {**guessed, **named}
        for child in children if found.keys() == {"image"} else ():
            if child not in found["image"] and (guess := role_by_files(child)):
                found.setdefault(guess, []).append(child)
        return found if self.sought in found or ("image" in found and len(found) > 1) else {}

    def _role_folders(self, children: Sequence[Path]) -> dict[str, Path]:
        candidates = self._candidates(children)
        for role, (first, *others) in candidates.items():
            if others:
                cure = (
                    "give the one that you mean"
                    if self.sought
                    else f"name one with --{role}-folder"
                )
                raise InputError(
                    f"{first} and {others[0]} both look like the {role} folder; {cure}"
                )
        return {role: first for role, (first,) in candidates.items()}

    def _for_purpose[Item](
        self, parts: Sequence[tuple[str | None, Item]], folder: Path
    ) -> list[Item]:
        if self.purpose is None or self.split == "all":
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
        others = [getattr(item, "name", item) for _, item in parts if item not in chosen]
        use = "training" if self.purpose == "train" else "testing"
        self._pass_over(f"being parts of {folder} that are not for {use}", others)
        return chosen

    def _split_up(self, name: str, folder: Path, folders: dict[str, Path]) -> list[Layout]:
        if self.split == "all":
            return [Layout(name, folders, None)]
        if self.split != "auto":
            lists = [inside if (inside := folder / self.split).is_file() else Path(self.split)]
        else:
            by_part = own_lists(folder)
            for part, (first, *others) in by_part.items():
                if others:
                    raise InputError(f"{first} and {others[0]} are both {part} lists; --split one")
            lists = self._for_purpose([(part, own[0]) for part, own in by_part.items()], folder)
            unknown = [
                file
                for file in files_in(folder, (*LIST_SUFFIXES, *TABLE_SUFFIXES))
                if re.search("train|val|test|fold|split", file.stem.lower())
                and [file] not in by_part.values()
            ]
            self._pass_over("being lists that only --split applies", unknown)
        layouts = [Layout(f"{name} ({split.name})", folders, split) for split in lists]
        return layouts or [Layout(name, folders, None)]

    def dataset_in(self, folder: Path, children: Sequence[Path]) -> list[Layout]:
        """The parts of the dataset that some of a folder's `children` make; none if they do not."""
        candidates = self._candidates(children)
        photo_folders = candidates.get("image") or candidates.get(self.sought or "", [])
        parts = {_part(child) for child in photo_folders}
        if None in parts or not len(parts) == len(photo_folders) > 1:
            folders = self._role_folders(children)
            return self._split_up(str(folder), folder, folders) if folders else []
        layouts = []  # train_images beside test_images
        for part in self._for_purpose(
            [(part, part) for part in PART_WORDS if part in parts], folder
        ):
            if not (folders := self._role_folders([c for c in children if _part(c) == part])):
                raise InputError(f"{folder} has no masks or depth for its {part} photos")
            name = f"{folder} ({part})"
            is_listed = self.split not in ("auto", "all")
            layouts += (
                self._split_up(name, folder, folders)
                if is_listed
                else [Layout(name, folders, None)]
            )
        return layouts

    def _in_folder(
        self, folder: Path, problems: list[str], nesting: int, visited: set[Path]
    ) -> list[Layout]:
        children = subfolders(folder)
        problems += broken_links(folder)
        own = files_in(folder, DEPTH_SUFFIXES if self.sought == "depth" else IMAGE_SUFFIXES)
        # A dataset may have a teaser picture beside its folders.
        if self.sought and (not children or own) and len(self._candidates(children)) < 2:
            split = None if self.split in ("auto", "all") else Path(self.split)
            return [Layout(str(folder), {self.sought: folder}, split)]
        if children:
            self._pass_over("lying outside the folders of photos and labels", own)
        if layouts := self.dataset_in(folder, children):
            used = {path for layout in layouts for path in layout.folders.values()}
            others = [child for child in children if child not in used and holds_pictures(child)]
            self._pass_over("lying beside the folders of photos and labels", others)
            return layouts

        nested = [child for child in children if nesting and holds_pictures(child)]
        if not (nested if self.sought else any(map(subfolders, nested))):
            names = name_some([child.name for child in children]) or "no folders"
            raise InputError(
                f"{folder} must hold images/ with masks/, depth/ or both, but has {names}; "
                "--image-folder, --mask-folder and --depth-folder take other names"
            )
        chosen = self._for_purpose([(_part(child), child) for child in nested], folder)
        firsts = []
        for child in sorted(chosen, key=Path.is_symlink):  # A folder comes before links to it.
            if child.resolve() not in visited:
                visited.add(child.resolve())
                firsts.append(child)
        self._pass_over(
            "being links to folders already read", [c for c in chosen if c not in firsts]
        )
        for child in sorted(firsts):
            with noting(problems):
                layouts += self._in_folder(child, problems, nesting - 1, visited)
        return layouts


def _is_dataset_itself(folder: Path) -> bool:
    """NYU-depth/, with photos and depth in folders of their own, is not a folder of depth maps."""
    roles = {role_of(child) for child in subfolders(folder)} - {None}
    return "image" in roles and len(roles) > 1 and not files_in(folder, DEPTH_SUFFIXES)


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
