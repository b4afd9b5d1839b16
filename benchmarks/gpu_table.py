"""The GPU script's JSON as a table, with a verdict on every target.

python -m benchmarks.gpu_table benchmarks/results/gpu.json
"""

import json
import math
import sys
from pathlib import Path

OURS = "fastsod"
# The speed-up wanted over the fastest stock way, by the start of a row's name.
TARGETS = {"WGI fusion": 2, "Attention": 2, "Ranking loss": 5, "Training step": 1, "Inference": 1}


def _difference(sample: list[list[float]], other: list[list[float]]) -> float:
    return max(math.dist(a, b) / math.hypot(*b) for a, b in zip(sample, other, strict=True))


def compared(rows: list[dict]) -> list[dict]:
    """In order, each with whether its results are those of fastsod's default way."""
    ours = {row["work"]: row["sample"] for row in rows if row["way"] == OURS}
    return [
        {name: row[name] for name in ("work", "way", "ms")}
        | {"agrees": _difference(ours[row["work"]], row["sample"]) <= row["tolerance"]}
        for row in sorted(rows, key=lambda row: row["work"])
        if row["work"] in ours
    ]


def markdown_table(results: dict, with_targets: bool = True) -> str:
    """A line for each of our ways, beside the fastest stock one."""
    lines = [
        ["Work", "ms", "Against", "ms", "Speed-up", "Target"],
        ["---", "--:", "---", "--:", "--:", "---"],
    ]
    for row in (row for row in results["rows"] if row["way"].startswith(OURS)):
        same = [other for other in results["rows"] if other["work"] == row["work"]]
        if not (stock := [other for other in same if not other["way"].startswith(OURS)]):
            continue
        best = min(stock, key=lambda other: other["ms"])
        speed_up, target = best["ms"] / row["ms"], TARGETS.get(row["work"].partition(":")[0])
        verdict = f"{target}×, {'met' if speed_up >= target else 'missed'}" if target else ""
        ratio = f"{speed_up:.2f}×" if row["agrees"] and best["agrees"] else "**results differ**"
        work = row["work"] + row["way"].removeprefix(OURS)
        lines.append([work, f"{row['ms']:.3f}", best["way"], f"{best['ms']:.3f}", ratio, verdict])
    return "\n".join(f"| {' | '.join(line[: 5 + with_targets])} |" for line in lines)


if __name__ == "__main__":
    print(markdown_table(json.loads(Path(sys.argv[1]).read_text())))
