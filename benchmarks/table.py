"""Print the ops' benchmarks as tables, with a verdict on every target.

python -m benchmarks.table benchmarks/results/cpu.json
"""

import json
import sys
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from benchmarks.rows import figure

# A row's floor is the time of its textbook arithmetic, or of its least memory traffic, at the peak
# rates measured in the same run. No target asks for less time than this many floors.
FLOOR_MARGIN = 1.25
HEADER = [
    ["Work", "ms", "MB", "Floor, ms", "Of peak", "Against", "ms", "MB", "Speed-up", "Target", ""],
    ["---", "--:", "--:", "--:", "--:", "---", "--:", "--:", "--:", "--:", "---"],
]
DOCS_COLUMNS = (0, 1, 2, 5, 6, 7, 8)


def _time_and_memory(run: dict) -> list[str]:
    peak = run["extra_info"]["peak_bytes"]
    return [figure(1000 * run["stats"]["median"]), "" if peak is None else f"{peak / 1e6:,.0f}"]


def _rows(name: str, ways: dict[str, dict]) -> Iterable[list[str]]:
    facts = ways["fastsod"]["extra_info"]
    floor = max(
        facts["operations"] / facts["operations_per_second"],
        facts["bytes_moved"] / facts["bytes_per_second"],
    )
    for build in [way for way in ("fastsod", "avx2") if way in ways]:
        seconds = ways[build]["stats"]["median"]
        label = name if build == "fastsod" else f"{name}, {build} build"
        ours = [
            label,
            *_time_and_memory(ways[build]),
            figure(1000 * floor),
            f"{floor / seconds:.0%}",
        ]
        for group, speed_up in facts["targets"]:
            timed = {way: ways[way]["stats"]["median"] for way in group if way in ways}
            if not timed:
                yield [*ours, " or ".join(group), "", "", "", f"{speed_up:g}×", "not timed"]
                continue
            fastest = min(timed, key=timed.get)
            allowed, target = timed[fastest] / speed_up, f"{speed_up:g}×"
            if speed_up > 1 and allowed < FLOOR_MARGIN * floor:
                allowed = FLOOR_MARGIN * floor
                target = f"{target} → {figure(1000 * allowed)} ms"
            verdict = "met" if seconds <= allowed else "**missed**"
            if facts["most_bytes"] and (facts["peak_bytes"] or 0) >= facts["most_bytes"]:
                verdict += ", **over its memory**"
            if build != "fastsod":
                target = verdict = ""
            against = [fastest, *_time_and_memory(ways[fastest])]
            yield [*ours, *against, f"{timed[fastest] / seconds:.2f}×", target, verdict]
            ours = [""] * len(ours)


def rows_by_op(results: Iterable[Path]) -> dict[str, list[list[str]]]:
    cases: dict[tuple[str, str], dict[str, dict]] = defaultdict(dict)
    for path in results:
        for run in json.loads(path.read_text())["benchmarks"]:
            cases[run["extra_info"]["op"], run["group"]][run["extra_info"]["way"]] = run
    rows = defaultdict(list)
    for (op, name), ways in cases.items():
        if "fastsod" in ways:
            rows[op] += _rows(name, ways)
    return rows


def markdown_tables(results: Iterable[Path], with_targets: bool = True) -> dict[str, str]:
    """By op."""

    def line(row: list[str]) -> str:
        return f"| {' | '.join(row if with_targets else (row[i] for i in DOCS_COLUMNS))} |"

    return {op: "\n".join(map(line, [*HEADER, *rows])) for op, rows in rows_by_op(results).items()}


if __name__ == "__main__":
    for op, table in markdown_tables(map(Path, sys.argv[1:])).items():
        print(f"{op}\n\n{table}\n")
