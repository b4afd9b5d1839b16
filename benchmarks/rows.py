"""What the benchmark scripts share: their timing, their rows, and the file that keeps those."""

import argparse
import json
import platform
import statistics
import time
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from fastsod.native.extensions import instruction_sets
from fastsod.support.host import usable_cores


class Row(NamedTuple):
    """Less is better."""

    work: str
    ours: float
    unit: str = "ms"
    peer: str | None = None
    theirs: float | None = None
    target: float | None = None  # for theirs / ours
    megabytes: float | None = None


def beside_the_fastest(work, times, target=None):
    """`times` has "ours" and each peer's, in milliseconds."""
    peer = min((way for way in times if way != "ours"), key=times.get)
    return Row(work, times["ours"], "ms", peer, times[peer], target)


def milliseconds(ways, rounds):
    """Medians. The implementations are timed alternately, so that drift affects all alike."""
    times = {name: [] for name in ways}
    for _ in range(rounds + 1):
        for name, work in ways.items():
            time.sleep(0.05)  # until the last way's threads have stopped spinning
            for _ in range(1 if rounds < 9 else 2):  # A short call gets warm caches.
                start = time.perf_counter()
                work()
            times[name].append(1000 * (time.perf_counter() - start))
    return {name: statistics.median(own[1:]) for name, own in times.items()}


def figure(value):
    """To three significant digits, or as a whole number."""
    if value >= 100:
        return f"{value:,.0f}"
    return f"{value:#.3g}".rstrip(".") if value >= 0.01 else f"{value:.4f}"


def cells(row):
    own = [row.work, f"{figure(row.ours)} {row.unit}"]
    if row.peer:
        own += [row.peer, f"{figure(row.theirs)} {row.unit}", f"{row.theirs / row.ours:.2f}×"]
    return own + ([f"{row.megabytes:,.0f} MB"] if row.megabytes else [])


def machine():
    """All that the figures depend on."""
    import cpuinfo  # It comes with pytest-benchmark.

    cpu = cpuinfo.get_cpu_info()
    return {
        "cpu": f"{cpu.get('brand_raw')} (family {cpu.get('family')})",
        "instruction_set": instruction_sets()[0],
        "threads": usable_cores(),
        "python": platform.python_version(),
        **{name: version(name) for name in ("torch", "numpy")},
    }


def argument_parser(description):
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("--json", type=Path, help="Replace this script's rows in that file.")
    return parser


def report(section, rows, path):
    """Print each row as it comes, with a verdict on its target. Then store them, given a path."""
    results = {"machine": machine(), "sections": {}}
    if path and path.exists():
        stored = json.loads(path.read_text())
        if stored["machine"] != results["machine"]:
            raise SystemExit(f"{path} is from another machine: {stored['machine']}")
        results = stored
    kept = results["sections"][section] = []
    for row in rows:
        line = " | ".join(cells(row))
        if row.target:
            verdict = "met" if row.theirs / row.ours >= row.target else "missed"
            line += f" | {row.target}×, {verdict}"
        print(line, flush=True)
        kept.append({name: item for name, item in row._asdict().items() if item is not None})
    if path:
        path.write_text(json.dumps(results, indent=1, ensure_ascii=False) + "\n", "utf-8")
