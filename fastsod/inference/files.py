"""Predicting for files and folders, into a folder of PNG maps."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, PngImagePlugin

from fastsod.data import images
from fastsod.data.dataset import DEPTH_SUFFIXES
from fastsod.data.depth import DepthReader
from fastsod.data.pairing import find_partners, list_files, stem
from fastsod.errors import InputError, name_some
from fastsod.inference.predictor import Predictor, Prepared
from fastsod.pixels import quantise
from fastsod.progress import progress
from fastsod.threads import map_in_threads

BATCH_SIZE = 8
SIGNATURE = ("Software", "fastsod")  # marks the maps that a later run may replace


class Job(NamedTuple):
    image: Path
    depth: Path | None
    output: Path


def _is_ours(path: Path) -> bool:
    try:
        with images.opened(path) as image:
            return bool(image.info.get(SIGNATURE[0]) == SIGNATURE[1])
    except InputError:
        return False


def _check_outputs(jobs: Sequence[Job]) -> None:
    """Refuse to write two maps to one file, or to replace any file but an earlier map."""
    sources: dict[str, Path] = {}
    for job in jobs:
        # Folded, because the folder may be on a file system that ignores case.
        if (other := sources.setdefault(stem(job.output).casefold(), job.image)) != job.image:
            raise InputError(f"{other} and {job.image} would both become {job.output}; rename one")
    inputs = {path.resolve() for job in jobs for path in (job.image, job.depth) if path}
    existing = (job.output for job in jobs if job.output.exists())
    if taken := [path for path in existing if path.resolve() in inputs or not _is_ours(path)]:
        raise InputError(f"predicting would overwrite {name_some(taken)}; choose another --out")


def _plan(
    inputs: Sequence[Path], depth: Path | None, depth_near: str, out: Path
) -> tuple[list[Job], DepthReader | None]:
    for path in (*inputs, depth):
        if path is not None and not path.exists():
            raise InputError(f"{path} does not exist")
    listed = (list_files(path) if path.is_dir() else [path] for path in inputs)
    photos = list(dict.fromkeys(itertools.chain.from_iterable(listed)))
    depths: Sequence[Path | None] = [None] * len(photos)
    reader = None
    if depth is not None:
        if not depth.is_dir() and len(photos) > 1:
            raise InputError(f"--depth must be a folder for {len(photos)} images, but is {depth}")
        offered = list_files(depth, DEPTH_SUFFIXES) if depth.is_dir() else [depth]
        depths = find_partners(photos, offered, "depth map") if depth.is_dir() else offered
        reader = DepthReader.for_files(depth_near, offered)
    pairs = zip(photos, depths, strict=True)
    jobs = [Job(photo, partner, out / f"{photo.stem}.png") for photo, partner in pairs]
    _check_outputs(jobs)
    return jobs, reader


def _write_map(finished: tuple[Path, NDArray[np.float32]]) -> None:
    notes = PngImagePlugin.PngInfo()
    notes.add_text(*SIGNATURE)
    Image.fromarray(quantise(finished[1])).save(finished[0], pnginfo=notes, compress_level=1)


def predict_in_batches(
    predictor: Predictor, prepared: Iterable[tuple[Path, Prepared]]
) -> Iterator[tuple[Path, NDArray[np.float32]]]:
    """Each input's saliency map, with the path that came with it."""
    remaining = iter(prepared)
    while batch := list(itertools.islice(remaining, BATCH_SIZE)):
        paths, inputs = zip(*batch, strict=True)
        yield from zip(paths, predictor.predict(inputs), strict=True)


def predict_files(
    predictor: Predictor,
    inputs: Sequence[Path],
    depth: Path | None,
    out: Path,
    report: Callable[[str], None] = print,
) -> None:
    """Write out/<stem>.png for each picture. Unreadable ones raise after the rest are done."""
    predictor.check_depth_given(depth is not None)
    jobs, reader = _plan(inputs, depth, predictor.depth_reader.near, out)
    if reader is not None:
        report(f"{depth}: {reader.describe()}")
    out.mkdir(parents=True, exist_ok=True)
    failures: list[str] = []

    def prepare(job: Job) -> tuple[Path, Prepared] | None:
        try:
            return job.output, predictor.prepare(job.image, job.depth, reader)
        except InputError as error:
            failures.append(str(error))
            return None

    prepared = filter(None, progress(map_in_threads(prepare, jobs), "Predicting", len(jobs)))
    maps = predict_in_batches(predictor, prepared)
    written = sum(1 for _ in map_in_threads(_write_map, maps, ahead=BATCH_SIZE))
    report(f"Wrote {written} of {len(jobs)} maps to {out}")
    if failures:
        raise InputError("\n".join(sorted(failures)))
