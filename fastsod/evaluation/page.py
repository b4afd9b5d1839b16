"""One self-contained web page: the tables, the curves, and each method's worst images."""

import base64
import io
from collections.abc import Iterator, Sequence
from pathlib import Path

import jinja2
import numpy as np
from PIL import Image

from fastsod import __version__
from fastsod.data.decoding import Values
from fastsod.data.sheet import CELL, shrunk
from fastsod.evaluation.comparison import Case, Choice, draw_comparison
from fastsod.evaluation.figures import draw_curves
from fastsod.evaluation.results import CURVE_AXES, Table
from fastsod.evaluation.tables import grid, notes, printable, summary
from fastsod.support.aliases import Record

WORST_COUNT = 6


def _address(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _picture(values: Values) -> str:
    Image.fromarray(shrunk(values)).save(file := io.BytesIO(), "jpeg", quality=85)
    return _address(file.getvalue(), "jpeg")


def _worst(table: Table, method: str) -> Iterator[Record]:
    s = table.metrics[method].per_image()["s"]
    for index in np.argsort(s, kind="stable")[: min(WORST_COUNT, table.count)]:  # NaN comes last.
        case = Case(table, int(index))
        mask = table.job.read_mask(case.truth).salient
        shown = {"photo": case.photo(CELL), "mask": mask, "map": case.map_of(method)}
        pictures = {kind: _picture(values) for kind, values in shown.items() if values is not None}
        yield {"name": printable(case.truth.name), "s": s[index], "pictures": pictures}


def _section(table: Table, tables: Sequence[Table]) -> Record:
    section = {
        "name": printable(table.dataset),
        "rows": grid(table),
        "method_count": len(table.scores) + len(table.quoted),
        "notes": notes(table),
    }
    if table.is_part:
        return section
    (curves,) = draw_curves([(table, kind) for kind in CURVE_AXES], tables, ["svg"])
    worst = [(printable(name), list(_worst(table, name))) for name in table.metrics]
    return section | {"curves": _address(curves, "svg+xml"), "worst": worst}


def as_html(tables: Sequence[Table], choice: Choice) -> str:
    wholes = [table for table in tables if not table.is_part]
    is_compared = choice or any(len(table.metrics) > 1 for table in tables)
    source = Path(__file__).with_suffix(".html").read_text("utf-8")
    return (
        jinja2.Environment(autoescape=True)
        .from_string(source)
        .render(
            sections=[_section(table, tables) for table in tables],
            summary=summary(tables) if len(tables) > 1 else None,
            comparison=is_compared and _address(draw_comparison(wholes, choice, "jpeg"), "jpeg"),
            protocol=tables[0].protocol,
            version=__version__,
        )
    )
