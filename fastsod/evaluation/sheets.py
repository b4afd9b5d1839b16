"""The CSV files that an evaluation reads: scores quoted from papers, and attributes of images."""

import csv
import io
import math
from collections.abc import Sequence
from pathlib import Path, PurePath

import numpy as np
from numpy.typing import NDArray

from fastsod.data.listing import DEPTH_SUFFIXES, has_suffix
from fastsod.data.pairing import stem
from fastsod.evaluation.selection import EvalJob
from fastsod.evaluation.trees import dataset_among
from fastsod.metrics.depth import DEPTH_SCORES
from fastsod.metrics.scores import SCORES
from fastsod.support.errors import InputError, name_some

GAPS = ("", "-", "--", "–", "—", "n/a")
YES, NO = ("1", "true", "yes", "x"), ("0", "false", "no", *GAPS)
Groups = dict[str, NDArray[np.bool_]]  # by name, which images belong
Quoted = dict[str, dict[str, dict[str, float]]]  # by dataset, method and score


def _read_rows(path: Path, needed: Sequence[str]) -> list[dict[str, str]]:
    """The headings in `needed`, and "dataset", may be in any letter case."""
    try:
        text = path.read_text("utf-8-sig")
        lines = [[cell.strip() for cell in line] for line in csv.reader(io.StringIO(text))]
    except (UnicodeDecodeError, csv.Error):
        raise InputError(f"{path} is not CSV text; save it as CSV in UTF-8") from None
    first, *lines = [line for line in lines if any(line)] or [[]]
    headings = [cell.lower() if cell.lower() in (*needed, "dataset") else cell for cell in first]
    if not set(needed) <= set(headings) or len(set(named := list(filter(None, headings)))) < len(
        named
    ):
        raise InputError(
            f"the first line of {path} must name its columns, each once and separated by commas, "
            f"with {' and '.join(needed)} among them"
        )
    for line in lines:
        if any(line[len(headings) :]):
            raise InputError(f"{path} has more cells than headings in the row of {line[0]}")
    padded = (zip(headings, [*line, *[""] * len(headings)], strict=False) for line in lines)
    return [{heading: cell for heading, cell in row if heading} for row in padded]


def _number(text: str, key: str, place: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise InputError(f"{place}: {text!r} is not a number such as 0.912")
    if key in SCORES and abs(value) > 1.01:
        raise InputError(f"{place}: {text} is above 1; write percentages as fractions")
    return value


def read_quoted(path: Path) -> Quoted:
    """The columns are method, dataset and the scores' keys, as in what --csv writes."""
    quoted: Quoted = {}
    for row in _read_rows(path, ("method", "dataset")):
        method, dataset = row.pop("method"), row.pop("dataset")
        if method in quoted.setdefault(dataset, {}):
            raise InputError(f"{path} has {method} on {dataset} twice")
        quoted[dataset][method] = scores = {}
        for heading, text in row.items():
            key = heading.lower()
            if key in ("count", "runs", "trained_on") or key.startswith(("r_", "std_")):
                continue
            if key not in SCORES and key not in DEPTH_SCORES:
                raise InputError(
                    f"{path}: {heading!r} is not a score's key, such as s, mae or max_f"
                )
            if text.lower() not in GAPS:
                scores[key] = _number(text, key, f"{path}, {heading} of {method} on {dataset}")
    return quoted


def _image_name(text: str) -> str:
    path = PurePath(text)
    return stem(path if has_suffix(Path(text), DEPTH_SUFFIXES) else PurePath(f"{text}.png"))


def read_attributes(path: Path, job: EvalJob) -> Groups:
    """A column of yes and no is one group. Any other has a group for each of its values."""
    by_image: dict[str, dict[str, str]] = {}
    for row in _read_rows(path, ("image",)):
        if dataset_among([row.pop("dataset", job.dataset)], [job.dataset]):
            name = _image_name(row.pop("image"))
            if by_image.setdefault(name, row) != row:
                raise InputError(f"{path} has two different rows for {name}")
    names = [(stem(job.photos.get(truth, truth)), stem(truth)) for truth in job.truths]
    rows = [by_image.get(of_photo) or by_image.get(of_truth) for of_photo, of_truth in names]
    if absent := [truth.name for truth, row in zip(job.truths, rows, strict=True) if row is None]:
        job.notes.append(f"In no group, having no row in {path}: {name_some(absent, 3)}")
    groups: Groups = {}
    for heading in next(iter(by_image.values()), {}):
        values = np.array([row[heading] if row else "" for row in rows])
        if all(value.lower() in (*YES, *NO) for value in values):
            groups[heading] = np.isin(np.char.lower(values), YES)
        else:
            groups |= {
                f"{heading} {value}": values == value for value in sorted({*values} - {*GAPS})
            }
    return groups
