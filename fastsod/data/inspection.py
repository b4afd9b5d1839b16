"""What datasets hold and how they will be read, from decoding every file."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fastsod.data import images
from fastsod.data.dataset import Dataset, Sample, open_dataset
from fastsod.data.depth import read_raw_depth
from fastsod.data.duplicates import shared_photos, thumbnail
from fastsod.data.layout import Layout, LayoutFinder, check_names_were_found
from fastsod.data.sheet import contact_sheet, sample_strip
from fastsod.errors import InputError, noting
from fastsod.progress import progress
from fastsod.threads import map_in_threads

SHEET_SAMPLES = 24
SHEET_COLUMNS = 3
LEAST_DECODED_SIDE = 128  # Thumbnails of a photo and of its resized copy must agree.


@dataclass(slots=True)
class _Findings:
    """Of one sample."""

    problems: list[str] = field(default_factory=list)
    size: images.Size | None = None
    thumbnail: NDArray[np.uint8] | None = None
    mask_kind: str | None = None
    salient_share: float = 0
    depth_kind: str | None = None
    depth_range: tuple[float, float] = (math.inf, -math.inf)
    hole_share: float = 0


def _examine(sample: Sample) -> _Findings:
    found = _Findings()
    with noting(found.problems):
        found.size = images.read_size(sample.image)
        found.thumbnail = thumbnail(images.open_photo(sample.image, LEAST_DECODED_SIDE))
    with noting(found.problems):
        if sample.mask is not None:
            mask, found.mask_kind = images.read_mask_and_kind(sample.mask)
            found.salient_share = np.count_nonzero(mask) / mask.size
    with noting(found.problems):
        if sample.depth is not None:
            raw = read_raw_depth(sample.depth)
            known = raw if raw.dtype == np.uint8 else raw[np.isfinite(raw) & (raw != 0)]
            if known.size == 0:
                raise InputError(f"{sample.depth} has no valid pixel: all are 0 or not finite")
            found.depth_kind = "float" if raw.dtype.kind == "f" else f"{8 * raw.itemsize}-bit"
            found.depth_range = (float(known.min()), float(known.max()))
            found.hole_share = 1 - known.size / raw.size
    return found


def _counted(kinds: Sequence[str | None]) -> str:
    return ", ".join(f"{count} {kind}" for kind, count in Counter(kinds).most_common())


def _summary(layout: Layout, dataset: Dataset, findings: Sequence[_Findings]) -> list[str]:
    folders = ", ".join(f"{role}s in {path.name}" for role, path in sorted(layout.folders.items()))
    lines = [f"{dataset.name}: {len(dataset.samples)} paired images ({folders})"]
    if dataset.samples:
        first = dataset.samples[0]
        names = [path.name for path in (first.image, first.mask, first.depth) if path]
        lines.append(f"  pairing: by name, such as {' + '.join(names)}")
    if sizes := sorted((item.size for item in findings if item.size), key=math.prod):
        ends = dict.fromkeys(f"{width}×{height}" for height, width in (sizes[0], sizes[-1]))
        lines.append(
            f"  sizes: {' to '.join(ends)}; {dataset.resized_count} maps resized to their photo"
        )
    if masks := [item for item in findings if item.mask_kind]:
        shares = [item.salient_share for item in masks]
        lines.append(
            f"  masks: {_counted([item.mask_kind for item in masks])}; {shares.count(0)} empty; "
            f"{np.mean(shares):.0%} of pixels salient"
        )
    if depths := [item for item in findings if item.depth_kind]:
        ranges = np.array([item.depth_range for item in depths])
        polarity = dataset.depth_reader.describe() if dataset.depth_reader else "polarity unknown"
        lines.append(
            f"  depth: {_counted([item.depth_kind for item in depths])}; values {ranges.min():g} "
            f"to {ranges.max():g}; {np.mean([item.hole_share for item in depths]):.0%} holes; "
            f"{polarity}"
        )
    return lines


def _write_sheet(datasets: Sequence[Sequence[Sample]], path: Path) -> None:
    each = max(SHEET_COLUMNS, SHEET_SAMPLES // len(datasets))
    chosen = [sample for samples in datasets for sample in samples[:: -(-len(samples) // each)]]
    path.parent.mkdir(parents=True, exist_ok=True)
    contact_sheet([sample_strip(sample) for sample in chosen], SHEET_COLUMNS).save(path)


def inspect(
    paths: Sequence[Path],
    depth_near: str,
    split: str,
    folder_names: Mapping[str, Sequence[str]],
    sheet: Path | None,
    report: Callable[[str], None] = print,
) -> list[str]:
    """Report on every dataset at `paths`, and return all that is wrong with them."""
    if sheet is not None and (sheet.exists() or sheet.suffix.lower() not in (".png", ".jpg")):
        raise InputError(f"--sheet must name a new .png or .jpg file, not {sheet}")
    problems: list[str] = []
    find = LayoutFinder(None, split, folder_names)
    layouts = [layout for path in dict.fromkeys(paths) for layout in find(path, problems)]
    with noting(problems):
        check_names_were_found(folder_names, layouts)
    names, thumbnails, readable = [], [], []
    for layout in layouts:
        with noting(problems):
            dataset = open_dataset(layout, depth_near, problems)
            examined = map_in_threads(_examine, dataset.samples)
            findings = list(progress(examined, "Reading", len(dataset.samples)))
            report("\n".join(_summary(layout, dataset, findings)))
            problems += [f"{file} has no photo" for file in dataset.spare_files]
            problems += [problem for item in findings for problem in item.problems]
            pairs = list(zip(dataset.samples, findings, strict=True))
            names.append(
                [(dataset.name, s.image) for s, item in pairs if item.thumbnail is not None]
            )
            thumbnails.append([item.thumbnail for item in findings if item.thumbnail is not None])
            readable.append([sample for sample, item in pairs if not item.problems])
    for places in shared_photos(thumbnails):
        (first_set, first), (second_set, second) = (names[dataset][at] for dataset, at in places)
        problems.append(f"{first_set} and {second_set} share a photo: {first} is {second}")
    if sheet is not None and any(readable):
        _write_sheet([samples for samples in readable if samples], sheet)
        report(f"Wrote {sheet}")
    return list(dict.fromkeys(problems))
