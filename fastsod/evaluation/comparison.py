"""The qualitative figure: a row for each image, with its photo, depth, truth and methods' maps."""

import io
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fastsod.data.dataset import open_dataset
from fastsod.data.decoding import Values
from fastsod.data.grey_maps import SaliencyReader
from fastsod.data.pairing import stem
from fastsod.data.photos import read_srgb
from fastsod.evaluation.results import Table
from fastsod.evaluation.tables import printable
from fastsod.support.errors import InputError, name_some

ROWS = 5  # for --wins, and for --losses
MOST_ROWS = 40
CELL_INCHES = 1.1
CREATOR = "fastsod's comparison"  # in the figure's metadata
LARGEST_SIDE = 480  # pixels, which is over 400 to the inch


class Case(NamedTuple):
    table: Table
    index_of_image: int

    @property
    def truth(self) -> Path:
        return self.table.job.truths[self.index_of_image]

    def photo(self, least_side: int) -> Values | None:
        with suppress(InputError, KeyError):  # The scores did not need the photo.
            return read_srgb(self.table.job.photos[self.truth], least_side)
        return None

    def map_of(self, method: str) -> Values:
        """Of its first run."""
        job = self.table.job
        (source,) = job.methods[job.runs_by_method(job.methods)[method][0]]([self.truth])
        if isinstance(source, Path):
            return SaliencyReader()(source)
        return np.asarray(source.cpu() if hasattr(source, "cpu") else source)


def _by_margin(tables: Sequence[Table], method: str) -> list[Case]:
    """From the image where it leads the best other method by most S to where it trails by most."""
    margins = []
    for table in (table for table in tables if method in table.metrics):
        s = {name: metrics.per_image()["s"] for name, metrics in table.metrics.items()}
        margin = s.pop(method) - (np.max(list(s.values()), axis=0) if s else 0)
        margins += [
            (margin[at], Case(table, int(at))) for at in np.flatnonzero(np.isfinite(margin))
        ]
    if not margins:
        methods = list(dict.fromkeys(name for table in tables for name in table.metrics))
        raise InputError(f"--wins and --losses take one of {name_some(methods, 20)}, not {method}")
    return [case for _, case in sorted(margins, key=lambda pair: -pair[0])]


def _named(tables: Sequence[Table], name: str) -> list[Case]:
    cases = [
        Case(table, index)
        for table in tables
        for index, truth in enumerate(table.job.truths)
        for path in {truth, table.job.photos.get(truth, truth)}
        if name.removeprefix(f"{table.dataset}/") in (path.name, stem(path))
    ]
    if not cases:
        raise InputError(f"--images names {name}, and no dataset has such an image")
    return cases


@dataclass(frozen=True)
class Choice:
    """Which images. With nothing given, those where the method with the best S wins most."""

    images: Sequence[str] = ()
    wins: str | None = None
    losses: str | None = None

    def __bool__(self) -> bool:
        return bool(self.images or self.wins or self.losses)

    def cases(self, tables: Sequence[Table]) -> list[Case]:
        found = [case for name in self.images for case in _named(tables, name)]
        means = {name: np.nanmean(own.per_image()["s"]) for name, own in tables[0].metrics.items()}
        if wins := self.wins if self else max(means, key=means.__getitem__):
            found += _by_margin(tables, wins)[:ROWS]
        if self.losses:
            found += _by_margin(tables, self.losses)[::-1][:ROWS]
        found = list({(case.table.dataset, case.truth): case for case in found}.values())
        if len(found) > MOST_ROWS:
            raise InputError(f"a figure holds {MOST_ROWS} images at most, not {len(found)}")
        return found


def _depths(cases: Sequence[Case]) -> list[Values | None]:
    jobs = {case.table.dataset: case.table.job for case in cases}
    samples = {
        sample.mask: sample
        for job in jobs.values()
        if {"image", "depth"} <= job.layout.folders.keys()
        for sample in open_dataset(job.layout, job.options, []).samples
    }
    depths: list[Values | None] = [None] * len(cases)
    for place, case in enumerate(cases):
        with suppress(InputError, KeyError):  # Nor did they need its depth.
            if (depth := samples[case.truth].read_depth()) is not None:
                depths[place] = depth.nearness * depth.valid
    return depths


def _columns(cases: Sequence[Case]) -> list[tuple[str, Sequence[Values | None]]]:
    methods = dict.fromkeys(method for case in cases for method in case.table.metrics)
    columns: list[tuple[str, Sequence[Values | None]]] = [
        ("Photo", [case.photo(LARGEST_SIDE) for case in cases]),
        ("Depth", _depths(cases)),
        ("Truth", [case.table.job.read_mask(case.truth).salient for case in cases]),
    ]
    for method in methods:
        maps = [case.map_of(method) if method in case.table.metrics else None for case in cases]
        columns.append((printable(method), maps))
    return [column for column in columns if any(item is not None for item in column[1])]


def draw_comparison(tables: Sequence[Table], choice: Choice, kind: str) -> bytes:
    """`kind` is "pdf", "png" or "jpeg"."""
    import matplotlib
    from matplotlib.figure import Figure

    from fastsod.evaluation.figures import STYLE

    columns = _columns(cases := choice.cases(tables))
    shapes = [case.table.job.read_mask(case.truth).salient.shape for case in cases]
    heights = [float(np.clip(height / width, 0.4, 1.6)) for height, width in shapes]
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure = Figure((CELL_INCHES * len(columns), CELL_INCHES * sum(heights)))
        gaps = {"wspace": 0.03, "hspace": 0.04, "left": 0, "right": 1, "bottom": 0, "top": 1}
        grid = figure.subplots(
            len(cases), len(columns), squeeze=False, height_ratios=heights, gridspec_kw=gaps
        )
        for cells, (title, pictures) in zip(grid.T, columns, strict=True):
            cells[0].set_title(title, fontsize=min(8, 130 / len(title)), pad=3)
            for axes, picture in zip(cells, pictures, strict=True):
                axes.set_axis_off()
                if picture is not None:
                    top = 255 if picture.dtype == np.uint8 else 1
                    axes.imshow(picture, cmap="gray", vmin=0, vmax=top, aspect="auto")
        for axes, case in zip(grid[:, 0], cases, strict=True):
            look = {"fontsize": 5, "rotation": 90, "ha": "right", "va": "center", "color": "0.4"}
            axes.text(
                -0.02, 0.5, printable(stem(case.truth))[-20:], transform=axes.transAxes, **look
            )
        notes = {"pdf": {"Creator": CREATOR}, "png": {"Software": CREATOR}}.get(kind)
        figure.savefig(
            file := io.BytesIO(), format=kind, metadata=notes, bbox_inches="tight", pad_inches=0.02
        )
    return file.getvalue()
