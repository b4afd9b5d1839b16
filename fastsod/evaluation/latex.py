"""The field's table in LaTeX. It needs booktabs, and no other package."""

from collections.abc import Iterator, Sequence
from itertools import batched

from fastsod.evaluation.results import Table
from fastsod.evaluation.tables import Cell, Summary, notes, printable, summary

ESCAPES = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"},
    **{"δ": r"$\delta$", "↑": r"$\uparrow$", "↓": r"$\downarrow$", "–": "--"},
    **{"†": r"$^\dagger$", "‡": r"$^\ddagger$"},
}
RANK_MARKS = {0: r"\textbf{%s}", 1: r"\underline{%s}", 2: r"\textit{%s}"}
MOST_COLUMNS = 12  # across a page. Further datasets go into bands below.


def _escaped(text: str) -> str:
    return "".join(ESCAPES.get(character, character) for character in text)


def _marked_up(cell: Cell) -> str:
    text = RANK_MARKS.get(-1 if cell.rank is None else cell.rank, "%s") % _escaped(cell.text)
    return text + (rf"{{\tiny$\pm${cell.deviation.lstrip('0')}}}" if cell.deviation else "")


def _band(table: Summary) -> Iterator[str]:
    width = len(table.headings)
    titles = (rf"\multicolumn{{{width}}}{{c}}{{{_escaped(name)}}}" for name in table.datasets)
    yield " & ".join(["", *titles]) + r" \\"
    firsts = range(2, 2 + width * len(table.datasets), width)
    yield " ".join(rf"\cmidrule(lr){{{first}-{first + width - 1}}}" for first in firsts)
    yield " & ".join(["Method", *map(_escaped, table.headings * len(table.datasets))]) + r" \\"
    yield r"\midrule"
    for name, cells in table.rows.items():
        yield " & ".join([_escaped(name), *map(_marked_up, cells)]) + r" \\"


def as_latex(tables: Sequence[Table]) -> str:
    width = len(tables[0].columns)
    band_count = -(-len(tables) // max(1, MOST_COLUMNS // width))
    bands = list(batched(tables, -(-len(tables) // band_count)))
    lines = [
        r"% Needs \usepackage{booktabs}. First is bold, second underlined, third italic.",
        rf"\begin{{tabular}}{{l{'c' * width * len(bands[0])}}}",
    ]
    for band in bands:
        lines += [r"\toprule" if band is bands[0] else r"\midrule", *_band(summary(band))]
    lines += [r"\bottomrule", r"\end{tabular}"]
    lines += (f"% {table.dataset}: {note}" for table in tables for note in notes(table, False))
    return "\n".join(map(printable, lines)) + "\n"
