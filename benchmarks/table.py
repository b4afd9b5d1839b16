"""Print the table of docs/performance.md from pytest-benchmark's JSON.

python -m benchmarks.table benchmarks/results/cpu.json
"""

import json
import sys
from collections import defaultdict
from pathlib import Path


def markdown_table(results: Path) -> str:
    medians: dict[str, dict[str, float]] = defaultdict(dict)
    for run in json.loads(results.read_text())["benchmarks"]:
        medians[run["group"]][run["extra_info"]["implementation"]] = 1000 * run["stats"]["median"]
    lines = ["| Work | Kernel, ms | Reference, ms | Speed-up |", "|---|--:|--:|--:|"]
    for case, times in sorted(medians.items()):
        kernel, reference = times["kernel"], times["reference"]
        lines.append(f"| {case} | {kernel:.2f} | {reference:.2f} | {reference / kernel:.2f}× |")
    return "\n".join(lines)


if __name__ == "__main__":
    print(markdown_table(Path(sys.argv[1])))
