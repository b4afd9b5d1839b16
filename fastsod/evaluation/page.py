"""One self-contained web page: the tables, the curves, and each method's worst images."""

import base64
import io
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import jinja2
import numpy as np
from PIL import Image

from fastsod import __version__
from fastsod.data.decoding import Values
from fastsod.data.grey_maps import SaliencyReader
from fastsod.data.photos import read_srgb
from fastsod.data.sheet import CELL, shrunk
from fastsod.evaluation.figures import draw_curves
from fastsod.evaluation.results import CURVE_AXES, Table
from fastsod.evaluation.tables import grid, notes, printable
from fastsod.support.aliases import Record
from fastsod.support.errors import InputError

WORST_COUNT = 6


def _address(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _picture(values: Values) -> str:
    Image.fromarray(shrunk(values)).save(file := io.BytesIO(), "jpeg", quality=85)
    return _address(file.getvalue(), "jpeg")


def _worst(table: Table, method: str) -> Iterator[Record]:
    photos, read_saliency = table.job.photos, SaliencyReader()
    s = table.metrics[method].per_image()["s"]
    indices = np.argsort(s, kind="stable")[: min(WORST_COUNT, table.count)]  # NaN comes last.
    masks = [table.job.truths[index] for index in indices]
    for index, mask, source in zip(indices, masks, table.job.methods[method](masks), strict=True):
        shown = {
            "mask": table.job.read_mask(mask).salient,
            "map": read_saliency(source) if isinstance(source, Path) else source,
        }
        if mask in photos:
            with suppress(InputError):  # The scores did not need the photo.
                shown = {"photo": read_srgb(photos[mask], CELL), **shown}
        pictures = {kind: _picture(values) for kind, values in shown.items()}
        yield {"name": printable(mask.name), "s": s[index], "pictures": pictures}


def _section(table: Table, tables: Sequence[Table]) -> Record:
    (curves,) = draw_curves([(table, kind) for kind in CURVE_AXES], tables, ["svg"])
    return {
        "name": printable(table.dataset),
        "rows": grid(table),
        "method_count": len(table.scores),
        "notes": notes(table),
        "curves": _address(curves, "svg+xml"),
        "worst": [(printable(name), list(_worst(table, name))) for name in table.metrics],
    }


def as_html(tables: Sequence[Table]) -> str:
    source = Path(__file__).with_suffix(".html").read_text("utf-8")
    sections = [_section(table, tables) for table in tables]
    page = jinja2.Environment(autoescape=True).from_string(source)
    return page.render(sections=sections, protocol=tables[0].protocol, version=__version__)
