"""What `fastsod predict` will read and write, settled before it writes anything."""

import math
import os
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from fastsod.data import decoding
from fastsod.data.dataset import Reading, check_headers
from fastsod.data.layout import dataset_name
from fastsod.data.listing import DEPTH_SUFFIXES, VIDEO_SUFFIXES, has_suffix, list_files
from fastsod.data.pairing import find_partners
from fastsod.inference.finding import Group, Walker
from fastsod.inference.predictor import Predictor
from fastsod.inference.results import SOFTWARE, Output, is_in_the_way, is_result, kept_files
from fastsod.inference.styles import PICTURE_SUFFIXES, VIDEO_FORMATS, Style, format_named
from fastsod.inference.video_reading import is_animation, read_clip
from fastsod.support.errors import InputError, name_some, noting, raise_problems
from fastsod.support.progress import progress

MOST_NAMED = 10


class Source(NamedTuple):
    """What an input's header says."""

    path: Path
    pixel_count: int
    is_video: bool
    is_result: bool
    has_more_pages: bool = False


class Job(NamedTuple):
    source: Source
    depth: Path | None
    reading: Reading | None  # of the depth
    outputs: list[Output]


def _read_source(path: Path) -> Source:
    if has_suffix(path, VIDEO_SUFFIXES):
        clip = read_clip(path)
        return Source(path, math.prod(clip.size) or 1, True, clip.comment == SOFTWARE)
    with decoding.opened(path) as image:
        has_pages = image.format in ("TIFF", "HEIF") and getattr(image, "is_animated", False)
        return Source(
            path, image.width * image.height, is_animation(image), is_result(image), has_pages
        )


def _check_outputs(jobs: Sequence[Job], inputs: Sequence[Path]) -> None:
    """Refuse to write two results to one file, or to replace an input or any work of the user's."""
    sources: dict[str, Path] = {}
    outputs = [output for job in jobs for output in job.outputs]
    for path, _, source, _ in outputs:
        # Folded, because the folder may be on a file system that ignores case.
        key = unicodedata.normalize("NFC", str(path)).casefold()
        if (other := sources.setdefault(key, source)) != source:
            raise InputError(
                f"{other} and {source} would both become {path}; rename one, or give each its "
                "own --out"
            )
    if not (existing := [output for output in outputs if os.path.lexists(output.path)]):
        return
    read = {os.path.realpath(path) for path in inputs}
    if taken := [item.path for item in existing if os.path.realpath(item.path) in read]:
        raise InputError(
            f"predicting would overwrite its own inputs or their labels, {name_some(taken)}; "
            "choose another --out"
        )
    if kept := [output.path for output in existing if is_in_the_way(output)]:
        raise kept_files(name_some(kept))


def format_of_file(out: Path) -> str | None:
    """The format that an --out asks for, if it names a file and not a folder."""
    name = format_named(out.suffix)
    return name if name in (*PICTURE_SUFFIXES, *VIDEO_FORMATS) and not out.is_dir() else None


@dataclass
class Planner:
    predictor: Predictor
    out: Path
    kinds: Sequence[str]
    depth: Path | None
    split: str
    overwrite: bool
    style: Style

    def __post_init__(self) -> None:
        self.out_format = format_of_file(self.out)
        results = [self.out, *(self.out / kind for kind in self.kinds if len(self.kinds) > 1)]
        avoided = {path.resolve() for path in (*results, self.depth) if path}
        self._walker = Walker(self.split, avoided)
        self.failures = self._walker.failures  # one for each input that will get no result

    def notes(self) -> list[str]:
        """On all that was found and is not an input, and on how depth is read."""
        return self._walker.notes + [
            f"Not predicted, {reason}: {name_some(names, MOST_NAMED)}"
            for reason, names in self._walker.passed_over.items()
        ]

    def _groups(self, inputs: Sequence[Path]) -> list[list[Group]]:
        """By input. Pictures that are named one by one count as one input."""
        for path in (*inputs, self.depth):
            if path is not None and not path.exists():
                raise InputError(f"{path} does not exist")
        found = {path: self._walker(path) for path in inputs if path.is_dir()}
        raise_problems(self._walker.problems)
        for path, groups in found.items():
            if not (self.failures or any(group.files for group in groups)):
                raise InputError("\n".join([f"{path} holds no pictures or videos", *self.notes()]))
        datasets = [path for path, groups in found.items() if any(g.dataset for g in groups)]
        for path in datasets if len(datasets) > 1 else ():
            found[path] = [g._replace(below=dataset_name(path) / g.below) for g in found[path]]
        return [[Group(Path(), [path for path in inputs if path not in found])], *found.values()]

    def _sources(
        self, groups: Sequence[Group], seen: set[Path], are_named: bool
    ) -> dict[Path, Source]:
        files = [file for group in groups for file in group.files]
        sources = {}
        for file in progress(files, "Checking", len(files)):
            if (absolute := file.absolute()) not in seen:
                seen.add(absolute)
                with noting(self.failures):
                    sources[file] = _read_source(file)
        photos = {file: source for file, source in sources.items() if not source.is_result}
        # Files that are named, and folders that hold nothing else, are meant.
        if are_named or not (photos or self.failures):
            return sources
        self._walker.pass_over("being earlier results", [f for f in sources if f not in photos])
        return photos

    def _outputs(self, source: Source, below: Path) -> list[Output]:
        if source.is_video and self.style.margin is not None:
            raise InputError(f"--crop is for pictures, and {source.path} is a video")
        if self.out_format is not None:
            if source.is_video != (self.out_format in VIDEO_FORMATS):
                raise InputError(f"{self.out} is not the kind of file that {source.path} gives")
            self.style.suffix(self.kinds[0], source.is_video)  # which checks it
            return [Output(self.out, kind, source.path, self.overwrite) for kind in self.kinds]
        return [
            Output(
                Path(self.out, kind if len(self.kinds) > 1 else "", below)
                / (source.path.stem + self.style.suffix(kind, source.is_video)),
                kind,
                source.path,
                self.overwrite,
            )
            for kind in self.kinds
        ]

    def _depth_of(self, group: Group) -> Path | None:
        if self.depth is not None:
            return self.depth / group.below
        return group.dataset.folders.get("depth") if group.dataset else None

    def _reading(self, offered: Sequence[Path], photos: dict[Path, Path], group: Group) -> Reading:
        reading = self.predictor.reading
        if reading.polarity.is_given:
            return reading
        mask_folder = group.dataset.folders.get("mask") if group.dataset else None
        return replace(reading, polarity=reading.decide_polarity(offered, photos, mask_folder))

    def _jobs_with_depth(self, group: Group, sources: Sequence[Source]) -> list[Job]:
        depth = self._depth_of(group)
        stills = [source for source in sources if depth and not source.is_video]
        self.failures += [
            f"{source.path} has no depth, which these weights need"
            + "; give its frames and --depth" * source.is_video
            for source in sources
            if source.is_video or not depth
        ]
        if not (depth and stills):
            return []
        if depth.is_file() and len(stills) > 1:
            raise InputError(f"--depth must be a folder for {len(stills)} images, but is {depth}")
        photos = [source.path for source in stills]
        offered = [depth] if depth.is_file() else list_files(depth, DEPTH_SUFFIXES)
        depths = offered if depth.is_file() else find_partners(photos, offered, "depth map")
        reading = self._reading(offered, dict(zip(depths, photos, strict=True)), group)
        jobs, resized = [], []
        for source, own in zip(stills, depths, strict=True):
            resized += check_headers(
                source.path, [own], reading.label_orientation, faults := list[str]()
            )
            self.failures += faults[:1]
            if not faults:
                jobs.append(Job(source, own, reading, self._outputs(source, group.below)))
        count = f"; {len(resized)} maps resized to their photo" if resized else ""
        self._walker.notes.append(f"{depth}: {reading.polarity.describe()}{count}")
        return jobs

    def plan(self, inputs: Sequence[Path]) -> list[Job]:
        by_input = self._groups(list(dict.fromkeys(inputs)))
        every_group = [group for groups in by_input for group in groups if group.files]
        reads_depth = self.predictor.facts.reads_depth
        self.predictor.check_depth_given(
            any(map(self._depth_of, every_group)) if reads_depth else self.depth is not None
        )
        jobs, seen = [], set[Path]()
        for groups in by_input:
            sources = self._sources(groups, seen, are_named=groups is by_input[0])
            for group in groups:
                own = [sources.pop(file) for file in group.files if file in sources]
                if reads_depth:
                    jobs += self._jobs_with_depth(group, own)
                else:
                    jobs += [
                        Job(item, None, None, self._outputs(item, group.below)) for item in own
                    ]
        if self.out_format is not None and sum(len(job.outputs) for job in jobs) > 1:
            raise InputError(f"{self.out} names a file, so it takes one input and one --save")
        paged = [job.source.path for job in jobs if job.source.has_more_pages]
        self._walker.pass_over("beyond their first page", paged)
        labels = [
            file
            for group in every_group
            for folder in (group.dataset.folders.values() if group.dataset else ())
            for file in list_files(folder, DEPTH_SUFFIXES)
        ]
        read = [path for job in jobs for path in (job.source.path, job.depth) if path]
        _check_outputs(jobs, [*read, *labels])
        return jobs
