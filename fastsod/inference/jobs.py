"""What `fastsod predict` will read and write, settled before it writes anything."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from fastsod.data import images, splits
from fastsod.data.depth import DEPTH_SUFFIXES, DepthReader
from fastsod.data.layout import LayoutFinder
from fastsod.data.pairing import (
    IMAGE_SUFFIXES,
    files_in,
    find_partners,
    list_files,
    pair,
    subfolders,
)
from fastsod.errors import InputError, name_some, raise_problems
from fastsod.inference.predictor import Predictor
from fastsod.inference.video import VIDEO_SUFFIXES, is_our_video, video_suffix

SIGNATURE = ("Software", "fastsod")  # marks the pictures that a later run may replace


class Job(NamedTuple):
    source: Path
    depth: Path | None
    depth_reader: DepthReader | None
    outputs: dict[str, Path]  # by kind


class _Place(NamedTuple):
    """Where some pictures' labels are, and where below --out their results go."""

    below: Path
    depth: Path | None
    masks: Path | None = None


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def _is_ours(path: Path) -> bool:
    if is_video(path):
        return is_our_video(path)
    try:
        with images.opened(path) as image:
            return bool(image.info.get(SIGNATURE[0]) == SIGNATURE[1])
    except InputError:
        return False


def _check_outputs(jobs: Sequence[Job]) -> None:
    """Refuse to write two results to one file, or to replace any file but an earlier result."""
    sources: dict[str, Path] = {}
    outputs = [(output, job.source) for job in jobs for output in job.outputs.values()]
    for output, source in outputs:
        # Folded, because the folder may be on a file system that ignores case.
        key = unicodedata.normalize("NFC", str(output)).casefold()
        if (other := sources.setdefault(key, source)) != source:
            raise InputError(f"{other} and {source} would both become {output}; rename one")
    if existing := [output for output, _ in outputs if os.path.lexists(output)]:
        inputs = {path.resolve() for job in jobs for path in (job.source, job.depth) if path}
        if taken := [path for path in existing if path.resolve() in inputs or not _is_ours(path)]:
            raise InputError(f"predicting would overwrite {name_some(taken)}; choose another --out")


class Planner:
    def __init__(
        self, predictor: Predictor, depth: Path | None, out: Path, kinds: Sequence[str], split: str
    ) -> None:
        self.predictor, self.depth, self.split = predictor, depth, split
        self.out, self.kinds = out, kinds
        self.reads_depth = predictor.model.reads_depth
        self.notes: list[str] = []
        self._problems: list[str] = []

    def _walk(
        self, folder: Path, below: Path, avoided: set[Path]
    ) -> Iterator[tuple[_Place, list[Path]]]:
        """A dataset stands for its photos. Any other folder is followed into its subfolders."""
        depth = self.depth and self.depth / below
        suffixes = IMAGE_SUFFIXES if self.reads_depth else (*IMAGE_SUFFIXES, *VIDEO_SUFFIXES)
        finder = LayoutFinder("val", self.split)
        children = [child for child in subfolders(folder) if child.resolve() not in avoided]
        if own := files_in(folder, suffixes):
            chosen = None if self.split in ("auto", "all") else Path(self.split)
            yield _Place(below, depth), splits.select(own, chosen, self._problems)
        if finder.is_dataset(folder):
            for _, folders, names in finder(folder, self._problems):
                photos = splits.select(list_files(folders["image"]), names, self._problems)
                own_depth = folders.get("depth") if self.reads_depth else None
                yield (
                    _Place(below, depth or own_depth, None if depth else folders.get("mask")),
                    photos,
                )
            return
        for child in children:
            yield from self._walk(child, below / child.name, avoided | {folder.resolve()})

    def _outputs(self, source: Path, below: Path) -> dict[str, Path]:
        return {
            kind: Path(self.out, kind if len(self.kinds) > 1 else "", below)
            / (source.stem + (video_suffix(kind) if is_video(source) else ".png"))
            for kind in self.kinds
        }

    def _jobs(self, place: _Place, sources: Sequence[Path]) -> list[Job]:
        if self.reads_depth and any(map(is_video, sources)):
            raise InputError("these weights need depth, which video lacks; give frames and --depth")
        self.predictor.check_depth_given((depth := place.depth) is not None)
        if depth is None:
            return [Job(path, None, None, self._outputs(path, place.below)) for path in sources]
        if depth.is_file() and len(sources) > 1:
            raise InputError(f"--depth must be a folder for {len(sources)} images, but is {depth}")
        offered = [depth] if depth.is_file() else list_files(depth, DEPTH_SUFFIXES)
        depths = offered if depth.is_file() else find_partners(sources, offered, "depth map")
        masks = pair(offered, list_files(place.masks), "mask").partners if place.masks else {}
        near = self.predictor.depth_reader.near
        reader = DepthReader.for_files(near, offered, [masks.get(path) for path in offered])
        self.notes.append(f"{depth}: {reader.describe()}")
        pairs = zip(sources, depths, strict=True)
        return [Job(path, own, reader, self._outputs(path, place.below)) for path, own in pairs]

    def plan(self, inputs: Sequence[Path]) -> list[Job]:
        for path in (*inputs, self.depth):
            if path is not None and not path.exists():
                raise InputError(f"{path} does not exist")
        results = [self.out, *(self.out / kind for kind in self.kinds)]
        avoided = {path.resolve() for path in (*results, self.depth) if path}
        by_place: dict[_Place, list[Path]] = defaultdict(list)
        for source in inputs:
            found = (
                list(self._walk(source, Path(), avoided))
                if source.is_dir()
                else [(_Place(Path(), self.depth), [source])]
            )
            if not (found or self._problems):
                raise InputError(f"{source} holds no pictures or videos")
            for place, files in found:
                by_place[place] += files
        raise_problems(self._problems)
        jobs = [
            job
            for place, files in by_place.items()
            for job in self._jobs(place, list(dict.fromkeys(files)))
        ]
        _check_outputs(jobs)
        return jobs
