"""Write the tables of the docs' pages on speed from the committed results.

python -m benchmarks.page

Each table stands between a comment that names it and the next blank line.
"""

import json
import re
from pathlib import Path

from benchmarks import gpu_table, table
from benchmarks.rows import Row, cells

RESULTS = Path(__file__).with_name("results")
PAGES = [Path(__file__).parents[1] / f"docs/{name}.md" for name in ("performance", "benchmarks")]
PLACE = re.compile(r"^(<!-- (.+) -->\n)(?:.+\n)*", re.MULTILINE)


def _table(stored):
    rows = [Row(**row) for row in stored]
    columns = [("Work", "---"), ("fastsod", "--:")]
    if rows[0].peer:
        columns += [("Against", "---"), ("Its figure", "--:"), ("Ratio", "--:")]
    if rows[0].megabytes:
        columns.append(("Peak memory", "--:"))
    lines = [*zip(*columns, strict=True), *map(cells, rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _tables():
    scripts, gpu = (
        json.loads((RESULTS / f"{name}.json").read_text("utf-8")) for name in ("scripts", "gpu")
    )
    machine = "{cpu}, {threads} cores, {instruction_set} kernels; Python {python}, torch {torch}."
    return {
        "machine": machine.format(**scripts["machine"]),
        **{name: _table(rows) for name, rows in scripts["sections"].items()},
        **table.markdown_tables([RESULTS / "cpu.json"], with_targets=False),
        "gpu": gpu_table.markdown_table(gpu, with_targets=False),
    }


def pages():
    """The text of each, by its path."""
    left = _tables()
    texts = {
        path: PLACE.sub(lambda found: f"{found[1]}{left.pop(found[2])}\n", path.read_text("utf-8"))
        for path in PAGES
    }
    if left:
        raise SystemExit(f"the pages have no place for {', '.join(left)}")
    return texts


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")
