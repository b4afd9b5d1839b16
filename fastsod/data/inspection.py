"""What datasets hold and how they will be read, from decoding every file."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from fastsod.data import LabelOptions
from fastsod.data.dataset import Dataset, Sample, open_dataset
from fastsod.data.decoding import read_header
from fastsod.data.layout import Layout, LayoutFinder, check_names_were_found
from fastsod.data.listing import evenly_spaced
from fastsod.data.masks import Kind
from fastsod.data.photo_hashes import find_copies
from fastsod.data.sheet import contact_sheet, sample_strip
from fastsod.data.survey import Findings, doubtful_depth, survey
from fastsod.support.errors import InputError, name_some, noting
from fastsod.support.files import replacing

SHEET_SAMPLES = 24
SHEET_COLUMNS = 3
SHEET_FORMATS = {".png": "png", ".jpg": "jpeg"}
MOST_NAMED = 20


def _counted(kinds: Sequence[str | None]) -> str:
    return ", ".join(f"{count} {kind}" for kind, count in Counter(kinds).most_common())


def _sizes(dataset: Dataset) -> list[str]:
    sizes = set()
    for sample in dataset.samples:
        with suppress(InputError):  # It is among the problems.
            sizes.add(read_header(sample.image).size)
    ends = [pick(sorted(sizes), key=math.prod) for pick in (min, max) if sizes]
    span = " to ".join(dict.fromkeys(f"{width}×{height}" for height, width in ends))
    resized = f"{len(dataset.resized)} maps resized to their photo"
    names = f": {name_some(dataset.resized, MOST_NAMED)}" if dataset.resized else ""
    return [f"sizes: {span}; {resized}{names}"] if sizes else []


def _masks(dataset: Dataset, findings: Sequence[Findings]) -> list[str]:
    read = [
        (s.mask, item) for s, item in zip(dataset.samples, findings, strict=True) if item.mask_kind
    ]
    if not read:
        return []
    empty = [path for path, item in read if item.salient_share == 0]
    return [
        f"masks: {_counted([item.mask_kind for _, item in read])}; "
        f"{dataset.reading.masks.describe()}; "
        f"{np.mean([item.salient_share for _, item in read]):.0%} of pixels salient; "
        f"{len(empty)} empty" + (f": {name_some(empty, MOST_NAMED)}" if empty else "")
    ]


def _depth(dataset: Dataset, findings: Sequence[Findings]) -> list[str]:
    if not (read := [item for item in findings if item.depth_kind]):
        return []
    lows, highs = zip(*(item.depth_range for item in read), strict=True)
    return [
        f"depth: {_counted([item.depth_kind for item in read])}; values {min(lows):g} to "
        f"{max(highs):g}; {np.mean([item.hole_share for item in read]):.0%} holes; "
        f"{dataset.reading.polarity.describe() or 'polarity unknown'}"
    ]


def _summary(layout: Layout, dataset: Dataset, findings: Sequence[Findings]) -> str:
    folders = ", ".join(f"{role}s in {path.name}" for role, path in sorted(layout.folders.items()))
    count = len(dataset.samples)
    total = f" of {dataset.photo_count}" if count < dataset.photo_count else ""
    lines = [f"{dataset.name}: {count} paired images{total} ({folders})"]
    for first in dataset.samples[:1]:
        names = [path.name for path in (first.image, first.mask, first.depth) if path]
        lines.append(f"pairing: by name, such as {' + '.join(names)}")
    lines += [*_sizes(dataset), *_masks(dataset, findings), *_depth(dataset, findings)]
    return "\n  ".join([*lines, *dataset.notes])


def _faint_among_white(dataset: Dataset, findings: Sequence[Findings]) -> list[str]:
    """Faint masks are to be expected among graded ones. Among black and white ones they are not."""
    if dataset.reading.masks.is_given or any(item.mask_kind == Kind.GRADED for item in findings):
        return []
    return [
        f"{sample.mask} has no level above 128, so it counts as empty"
        for sample, item in zip(dataset.samples, findings, strict=True)
        if item.mask_kind == Kind.FAINT
    ]


def _write_sheet(datasets: Sequence[Sequence[Sample]], path: Path) -> None:
    each = max(SHEET_COLUMNS, SHEET_SAMPLES // len(datasets))
    strips = []
    for sample in (sample for samples in datasets for sample in evenly_spaced(samples, each)):
        with suppress(InputError):  # such as an unknown polarity, which is among the problems
            strips.append(sample_strip(sample))
    if not strips:
        raise InputError(f"no sample could be read, so {path} was not written")
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        contact_sheet(strips, SHEET_COLUMNS).save(file, SHEET_FORMATS[path.suffix.lower()])


def inspect(
    paths: Sequence[Path],
    options: LabelOptions,
    split: str,
    folder_names: Mapping[str, Sequence[str]],
    sheet: Path | None,
    report: Callable[[str], None] = print,
) -> list[str]:
    """Report on every dataset at `paths`, and return all that is wrong with them."""
    if sheet is not None and (sheet.exists() or sheet.suffix.lower() not in SHEET_FORMATS):
        raise InputError(f"--sheet must name a new .png or .jpg file, not {sheet}")
    problems: list[str] = []
    find = LayoutFinder(None, split, folder_names)
    layouts = [layout for path in dict.fromkeys(paths) for layout in find(path, problems)]
    with noting(problems):
        check_names_were_found(folder_names, layouts)
    earlier_photos: list[tuple[str, Path]] = []
    earlier_hashes, readable = b"", []
    for layout in layouts:
        with noting(problems):
            dataset = open_dataset(layout, options, problems)
            findings = survey(dataset, problems)
            report(_summary(layout, dataset, findings))
            problems += [f"{file} has no photo" for file in dataset.spare_files]
            problems += doubtful_depth(dataset, findings)
            problems += _faint_among_white(dataset, findings)
            pairs = list(zip(dataset.samples, findings, strict=True))
            photos = [sample.image for sample, item in pairs if item.photo_hash]
            hashes = b"".join(item.photo_hash for item in findings)
            for place, earlier in find_copies(hashes, earlier_hashes).items():
                name, photo = earlier_photos[earlier]
                problems.append(
                    f"{name} and {dataset.name} share a photo: {photo} is {photos[place]}"
                )
            earlier_photos += [(dataset.name, photo) for photo in photos]
            earlier_hashes += hashes
            readable.append([sample for sample, item in pairs if not item.problems])
    for note in find.notes:
        report(note)
    if sheet is not None and readable:
        with noting(problems):
            _write_sheet(readable, sheet)
            report(f"Wrote {sheet}")
    return list(dict.fromkeys(problems))
