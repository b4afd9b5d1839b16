"""Results as tables for people: in a terminal, Markdown or LaTeX."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import NamedTuple

from fastsod.evaluation.results import TRAINED_ON_MARK, Table

LATEX_ESCAPES = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"},
    **{"δ": r"$\delta$", "↑": r"$\uparrow$", "↓": r"$\downarrow$", "†": r"$^\dagger$"},
}
MOST_TERMINAL_COLUMNS = 11


class Cell(NamedTuple):
    text: str
    is_best: bool = False


def printable(text: str) -> str:
    """A name with its control characters and undecodable bytes spelt out."""
    composed = unicodedata.normalize("NFC", text)
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in composed)


def grid(table: Table, decimals: int = 4, arrows: bool = True) -> list[list[Cell]]:
    """Headings, a row for each method, then any leads. The first column holds the rows' names."""
    headings = [
        score.heading + arrows * (" ↓" if score.lower_is_better else " ↑")
        for score in table.columns.values()
    ]
    rows = [[*map(Cell, ["method", "images", *headings])]]
    for method, scores in table.scores.items():
        cells = [
            Cell(f"{scores[key]:.{decimals}f}", table.is_best(method, key)) for key in table.columns
        ]
        mark = TRAINED_ON_MARK * (method in table.trained_on)
        rows.append([Cell(printable(method) + mark), Cell(str(table.count)), *cells])
    if nearest := [rivals[0] for rivals in table.leads.values()]:
        for name, field in (("lead", "lead"), ("95% from", "low"), ("95% to", "high")):
            cells = [Cell(f"{getattr(lead, field):+.{decimals}f}") for lead in nearest]
            rows.append([Cell(name), Cell(""), *cells])
        verdicts = ("yes" if lead.low > 0 or lead.high < 0 else "no" for lead in nearest)
        rows.append([*map(Cell, ["clear", "", *verdicts])])
    if table.correlations:
        values = [table.correlations.get(method, {}).get("delta3") for method in table.scores]
        texts = ["r(S, δ3)", *("" if value is None else f"{value:.3f}" for value in values)]
        for index, row in enumerate(rows):
            row.append(Cell(texts[index] if index < len(texts) else ""))
    return rows


def notes(table: Table) -> list[str]:
    lines = list(table.notes)
    if table.leads:
        leaders = {rivals[0].method for rivals in table.leads.values()}
        whose = f"{leaders.pop()}'s over the best other method"
        if leaders:
            whose = "the best method's over the second"
        lines.insert(0, f"The lead is {whose}; it is clear if its paired interval leaves out 0.")
    return [printable(line) for line in lines]


def _aligned(rows: Sequence[Sequence[str]], has_names: bool) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    pads = [str.ljust if has_names else str.rjust] + [str.rjust] * (len(widths) - 1)
    return "\n".join(
        "  ".join(
            pad(text, width) for pad, text, width in zip(pads, row, widths, strict=True)
        ).rstrip()
        for row in rows
    )


def as_text(tables: Sequence[Table], titled: bool = False) -> str:
    """One method's scores on one dataset go without their names, unless `titled`."""
    is_one_pair = len(tables) == len(tables[0].scores) == 1 and not tables[0].trained_on
    blocks = []
    for table in tables:
        rows = [
            ["*" * cell.is_best + cell.text for cell in row] for row in grid(table, arrows=False)
        ]
        if len(table.columns) > MOST_TERMINAL_COLUMNS:  # Many scores go down the page.
            text = _aligned(list(zip(*rows, strict=True)), has_names=True)
        else:
            text = _aligned([row[is_one_pair:] for row in rows], has_names=not is_one_pair)
        title = [] if is_one_pair and not titled else [printable(table.dataset)]
        blocks.append("\n".join([*title, text, *notes(table)]))
    return "\n\n".join(blocks)


def _marked_up(
    rows: Sequence[Sequence[Cell]], escape: Callable[[str], str], bold: str
) -> list[list[str]]:
    return [[(bold if cell.is_best else "%s") % escape(cell.text) for cell in row] for row in rows]


def as_markdown(tables: Sequence[Table]) -> str:
    def escape(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$#!]", r"\\\g<0>", text)

    blocks = []
    for table in tables:
        heading, *rows = _marked_up(grid(table), escape, "**%s**")
        rule = ["---", *["--:"] * (len(heading) - 1)]
        blocks.append(f"### {escape(printable(table.dataset))}")
        blocks.append("\n".join(f"| {' | '.join(row)} |" for row in (heading, rule, *rows)))
        blocks += map(escape, notes(table))
    return "\n\n".join(blocks) + "\n"


def as_latex(tables: Sequence[Table]) -> str:
    """One tabular with a block for each dataset, to three decimals as the field's papers print."""

    def escape(text: str) -> str:
        return "".join(LATEX_ESCAPES.get(char, char) for char in text)

    grids = [_marked_up(grid(table, decimals=3), escape, r"\textbf{%s}") for table in tables]
    heading = max((rows[0] for rows in grids), key=len)
    lines = [r"% Needs \usepackage{booktabs}.", rf"\begin{{tabular}}{{ll{'r' * len(heading[1:])}}}"]
    lines += [r"\toprule", " & ".join(["dataset", *heading]) + r" \\"]
    for table, rows in zip(tables, grids, strict=True):
        lines.append(r"\midrule")
        for index, row in enumerate(rows[1 : len(table.scores) + 1]):
            dataset = "" if index else escape(printable(table.dataset))
            lines.append(" & ".join([dataset, *row]) + r" \\")
    lines += [r"\bottomrule", r"\end{tabular}"]
    lines += (f"% {printable(table.dataset)}: {note}" for table in tables for note in table.notes)
    return "\n".join(map(printable, lines)) + "\n"
