"""PR, F, E and ROC curves, with a panel for each dataset and one look for each method."""

import io
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from fastsod.evaluation.results import CURVE_AXES, Table
from fastsod.evaluation.tables import printable
from fastsod.score_rows import LEVELS
from fastsod.support.aliases import Record

AXIS_NAMES = {"f": "F-measure", "e": "E-measure", "fpr": "False positive rate"}
# Okabe and Ito's, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
DASHES = ("-", "--", "-.", ":")
PANEL_INCHES, MOST_COLUMNS = 2.4, 4
STYLE: Any = {
    **{"font.size": 8, "text.parse_math": False, "axes.grid": True, "grid.color": "0.9"},
    **{"axes.spines.top": False, "axes.spines.right": False, "savefig.dpi": 300},
    **{"pdf.fonttype": 42, "svg.fonttype": "none"},  # Publishers refuse Type 3 fonts.
}


def _draw(axes: Any, table: Table, kind: str, methods: Sequence[str]) -> Record:
    lines = {}
    for method in table.metrics:
        curves = table.curves(method) | {"threshold": np.arange(LEVELS)[::-1]}
        dash, colour = divmod(methods.index(method), len(COLOURS))
        look = {"color": COLOURS[colour], "linestyle": DASHES[dash % len(DASHES)], "linewidth": 1.1}
        (lines[method],) = axes.plot(*(curves[name] for name in CURVE_AXES[kind]), **look)
    x, y = (AXIS_NAMES.get(name, name.capitalize()) for name in CURVE_AXES[kind])
    axes.set(xlabel=x, ylabel=y, xlim=(0, LEVELS - 1 if x == "Threshold" else 1))
    axes.set_ylim(max(0, axes.get_ylim()[0]), 1.01)
    axes.set_title(printable(table.dataset))
    return lines


def draw_curves(
    panels: Sequence[tuple[Table, str]], tables: Sequence[Table], formats: Sequence[str]
) -> list[bytes]:
    """One figure in each format. `tables` decide the methods' looks."""
    methods = list(dict.fromkeys(method for table in tables for method in table.metrics))
    columns = min(MOST_COLUMNS, len(panels))
    rows = -(-len(panels) // columns)
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        if list(formats) == ["svg"]:  # The viewer's fonts draw it.
            warnings.filterwarnings("ignore", "Glyph")
        figure = Figure((columns * PANEL_INCHES, rows * PANEL_INCHES), layout="constrained")
        lines: Record = {}
        for place, (table, kind) in enumerate(panels, start=1):
            lines |= _draw(figure.add_subplot(rows, columns, place), table, kind, methods)
        figure.legend(
            list(lines.values()),
            list(map(printable, lines)),
            loc=9,  # upper centre
            bbox_to_anchor=(0.5, 0),
            ncols=2 * columns,
            frameon=False,
        )
        files = [io.BytesIO() for _ in formats]
        for file, name in zip(files, formats, strict=True):
            figure.savefig(file, format=name, bbox_inches="tight")
    return [file.getvalue() for file in files]
