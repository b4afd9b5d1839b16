"""Predicting for files and folders, into a folder of PNG maps."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, PngImagePlugin

from fastsod.data import images, splits
from fastsod.data.dataset import check_headers
from fastsod.data.depth import DEPTH_SUFFIXES, DepthReader
from fastsod.data.layout import locate
from fastsod.data.pairing import find_partners, list_files, pair, stem
from fastsod.errors import InputError, name_some, noting, raise_problems
from fastsod.inference.batching import BATCH_SIZE, predict_in_batches
from fastsod.inference.predictor import Predictor, Prepared
from fastsod.pixels import quantise
from fastsod.progress import progress
from fastsod.threads import map_in_threads

SIGNATURE = ("Software", "fastsod")  # marks the maps that a later run may replace


class Job(NamedTuple):
    image: Path
    depth: Path | None
    depth_reader: DepthReader | None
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


def _jobs(
    photos: Sequence[Path], depth: Path | None, mask: Path | None, predictor: Predictor, out: Path
) -> tuple[list[Job], str | None]:
    """The work for photos that share a source of depth, and how that will be read."""
    predictor.check_depth_given(depth is not None)
    if depth is None:
        return [Job(photo, None, None, out / f"{photo.stem}.png") for photo in photos], None

    if not depth.is_dir() and len(photos) > 1:
        raise InputError(f"--depth must be a folder for {len(photos)} images, but is {depth}")
    offered = list_files(depth, DEPTH_SUFFIXES) if depth.is_dir() else [depth]
    depths = find_partners(photos, offered, "depth map") if depth.is_dir() else offered
    masks = pair(offered, list_files(mask), "mask").partners if mask else {}
    near = predictor.depth_reader.near
    reader = DepthReader.for_files(near, offered, [masks.get(path) for path in offered])
    pairs = zip(photos, depths, strict=True)
    jobs = [Job(photo, partner, reader, out / f"{photo.stem}.png") for photo, partner in pairs]
    return jobs, f"{depth}: {reader.describe()}"


def _plan(
    predictor: Predictor, inputs: Sequence[Path], depth: Path | None, split: str, out: Path
) -> tuple[list[Job], list[str]]:
    for path in (*inputs, depth):
        if path is not None and not path.exists():
            raise InputError(f"{path} does not exist")
    by_labels: dict[tuple[Path | None, Path | None], list[Path]] = defaultdict(list)
    problems: list[str] = []
    for source in inputs:
        if not source.is_dir():
            by_labels[depth, None].append(source)
            continue
        _, folders, names = locate(source, "image", split)
        photos = splits.select(list_files(folders["image"]), names, problems)
        if depth is None and predictor.model.reads_depth:
            by_labels[folders.get("depth"), folders.get("mask")] += photos
        else:
            by_labels[depth, None] += photos
    raise_problems(problems)
    planned = [
        _jobs(list(dict.fromkeys(photos)), *labels, predictor, out)
        for labels, photos in by_labels.items()
    ]
    jobs = [job for own_jobs, _ in planned for job in own_jobs]
    _check_outputs(jobs)
    return jobs, [note for _, note in planned if note]


def _write_map(finished: tuple[Path, NDArray[np.float32]]) -> None:
    notes = PngImagePlugin.PngInfo()
    notes.add_text(*SIGNATURE)
    Image.fromarray(quantise(finished[1])).save(finished[0], pnginfo=notes, compress_level=1)


def predict_files(
    predictor: Predictor,
    inputs: Sequence[Path],
    depth: Path | None,
    out: Path,
    split: str = "auto",
    report: Callable[[str], None] = print,
) -> None:
    """Write out/<stem>.png for each picture. Unreadable ones raise after the rest are done."""
    predictor.check_trained("saliency")
    jobs, notes = _plan(predictor, inputs, depth, split, out)
    for job in progress(jobs, "Checking", len(jobs)):
        check_headers(job.image, job.depth, problems=notes)
    for note in notes:
        report(note)
    out.mkdir(parents=True, exist_ok=True)
    failures: list[str] = []

    def prepare(job: Job) -> tuple[Path, Prepared] | None:
        with noting(failures):
            return job.output, predictor.prepare(job.image, job.depth, job.depth_reader)
        return None

    prepared = filter(None, progress(map_in_threads(prepare, jobs), "Predicting", len(jobs)))
    maps = predict_in_batches(predictor, prepared)
    written = sum(1 for _ in map_in_threads(_write_map, maps, ahead=BATCH_SIZE))
    report(f"Wrote {written} of {len(jobs)} maps to {out}")
    if failures:
        raise InputError("\n".join(sorted(failures)))
