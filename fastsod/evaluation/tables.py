"""Results as tables for people, and as text or Markdown."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fastsod.evaluation.results import QUOTED_MARK, TRAINED_ON_MARK, Table

MOST_TERMINAL_COLUMNS = 11
GAP = "–"
SUMMARY_DECIMALS = 3  # as the field's papers print


class Cell(NamedTuple):
    text: str
    rank: int | None = None  # from 0, among several methods
    deviation: str = ""  # over its runs

    @property
    def is_best(self) -> bool:
        return self.rank == 0

    @property
    def whole(self) -> str:
        return f"{self.text} ± {self.deviation}" if self.deviation else self.text


def printable(text: str) -> str:
    """A name with its control characters and undecodable bytes spelt out."""
    composed = unicodedata.normalize("NFC", text)
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in composed)


def _headings(table: Table, arrows: bool = True) -> list[str]:
    return [
        score.heading + arrows * (" ↓" if score.lower_is_better else " ↑")
        for score in table.columns.values()
    ]


def _method_rows(table: Table, decimals: int) -> dict[str, list[Cell]]:
    """By name as it is shown. Quoted rows come first, as earlier work does in a paper."""

    def cells(scores: Mapping[str, float], deviations: Mapping[str, float]) -> list[Cell]:
        return [
            Cell(
                f"{scores[key]:.{decimals}f}",
                table.rank(scores[key], key, decimals),
                f"{deviations[key]:.{decimals}f}" if deviations else "",
            )
            if key in scores
            else Cell(GAP)
            for key in table.columns
        ]

    rows = {printable(name) + QUOTED_MARK: cells(own, {}) for name, own in table.quoted.items()}
    for method, scores in table.scores.items():
        rows[printable(method)] = cells(scores, table.deviations.get(method, {}))
    return rows


def _trained_on(table: Table) -> set[str]:
    return {printable(method) for method in table.trained_on}


class Summary(NamedTuple):
    """The field's table: a row for each method, and a group of columns for each dataset."""

    datasets: list[str]
    headings: list[str]  # within each group
    rows: dict[str, list[Cell]]


def summary(tables: Sequence[Table]) -> Summary:
    each = [_method_rows(table, SUMMARY_DECIMALS) for table in tables]
    names = dict.fromkeys(name for rows in each for name in rows)
    gaps, rows = [Cell(GAP)] * len(tables[0].columns), dict[str, list[Cell]]()
    for name in sorted(names, key=lambda name: not name.endswith(QUOTED_MARK)):
        rows[name] = [
            cell._replace(text=cell.text + TRAINED_ON_MARK * (name in _trained_on(table)))
            for table, own in zip(tables, each, strict=True)
            for cell in own.get(name, gaps)
        ]
    return Summary([printable(table.dataset) for table in tables], _headings(tables[0]), rows)


def grid(table: Table, decimals: int = 4, arrows: bool = True) -> list[list[Cell]]:
    """Headings, a row for each method, then any leads. The first column holds the rows' names."""
    rows = [[*map(Cell, ["method", "images", *_headings(table, arrows)])]]
    for place, (name, cells) in enumerate(_method_rows(table, decimals).items()):
        count = "" if place < len(table.quoted) else str(table.count)
        rows.append(
            [Cell(name + TRAINED_ON_MARK * (name in _trained_on(table))), Cell(count), *cells]
        )
    if nearest := [rivals[0] for rivals in table.leads.values()]:
        for name, field in (("lead", "lead"), ("95% from", "low"), ("95% to", "high")):
            cells = [Cell(f"{getattr(lead, field):+.{decimals}f}") for lead in nearest]
            rows.append([Cell(name), Cell(""), *cells])
        rows.append([*map(Cell, ["clear", "", *map(table.verdict, nearest)])])
    if table.correlations:
        values: list[float | None] = [None] * len(table.quoted)
        values += [table.correlations.get(method, {}).get("delta3") for method in table.scores]
        texts = ["r(S, δ3)", *("" if value is None else f"{value:.3f}" for value in values)]
        for index, row in enumerate(rows):
            row.append(Cell(texts[index] if index < len(texts) else ""))
    return rows


def notes(table: Table, with_leads: bool = True) -> list[str]:
    lines = list(table.notes)
    if table.run_counts and not table.is_part:
        counts = ", ".join(f"{count} of {method}" for method, count in table.run_counts.items())
        lines.insert(0, f"Means ± standard deviations over runs: {counts}.")
    if with_leads and table.leads and not table.is_part:
        if any(table.verdict(rivals[0]) == "1 run" for rivals in table.leads.values()):
            lines.insert(0, "1 run: these maps differ, but another seed might reverse that.")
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
    is_one_pair = len(tables) == len(tables[0].scores) == 1 and not (
        tables[0].trained_on or tables[0].quoted
    )
    blocks = []
    for table in tables:
        rows = [
            ["*" * cell.is_best + cell.whole for cell in row] for row in grid(table, arrows=False)
        ]
        if len(table.columns) > MOST_TERMINAL_COLUMNS:  # Many scores go down the page.
            text = _aligned(list(zip(*rows, strict=True)), has_names=True)
        else:
            text = _aligned([row[is_one_pair:] for row in rows], has_names=not is_one_pair)
        title = [] if is_one_pair and not titled else [printable(table.dataset)]
        blocks.append("\n".join([*title, text, *notes(table)]))
    return "\n\n".join(blocks)


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#!]", r"\\\g<0>", text)


def _markdown_table(grid: Sequence[Sequence[Cell]]) -> str:
    heading, *rows = (
        [("**%s**" if cell.is_best else "%s") % _escaped(cell.whole) for cell in row]
        for row in grid
    )
    rule = ["---", *["--:"] * (len(heading) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (heading, rule, *rows))


def as_markdown(tables: Sequence[Table]) -> str:
    blocks = []
    if len(tables) > 1:
        datasets, headings, rows = summary(tables)
        top = ["method", *(f"{dataset} {heading}" for dataset in datasets for heading in headings)]
        body = ([Cell(name), *cells] for name, cells in rows.items())
        blocks.append(_markdown_table([[*map(Cell, top)], *body]))
    for table in tables:
        blocks += [f"### {_escaped(printable(table.dataset))}", _markdown_table(grid(table))]
        blocks += map(_escaped, notes(table))
    return "\n\n".join(blocks) + "\n"
