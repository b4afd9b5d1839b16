"""The bundled model as people run it: from cold, over folders, and in two processes at once.

python -m benchmarks.prediction DATASET [--against PYTHON]
"""

import argparse
import collections
import contextlib
import io
import itertools
import statistics
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np

import fastsod
from fastsod.cli import main as command
from fastsod.data.listing import list_files
from fastsod.inference.batching import predict_each

SECONDS = 4
LOOP = f"""
import time, numpy, fastsod
photo, predictor = numpy.zeros((480, 640, 3), numpy.uint8), fastsod.Predictor(device="cpu")
predictor(photo), print(flush=True), input()
count, end = 0, time.perf_counter() + {SECONDS}
while time.perf_counter() < end:
    count += predictor(photo) is not None
print(count / {SECONDS})
"""
# A child's peak counts its parent's size at the fork, so a small process must start it.
COLD = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1000)
"""


def cold_start(python, photo, folder):
    """Seconds and megabytes."""
    call = [python, "-m", "fastsod", "predict", photo, "--out", tempfile.mkdtemp(dir=folder)]
    return np.float64(
        subprocess.check_output([sys.executable, "-c", COLD, *call], cwd=folder).split()
    )


def rate_of_processes(count):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    processes = [subprocess.Popen([sys.executable, "-c", LOOP], **pipes) for _ in range(count)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.write(b"\n")
        process.stdin.flush()
    return sum(float(process.communicate()[0]) for process in processes)


def folder_rates(dataset, weights, precision, folder):
    """Images a second: the network on decoded photos, `predict`, and `eval --weights`."""
    photos = list_files(dataset / "images")
    predictor = fastsod.Predictor(weights, "cpu", precision)
    ready = [predictor.prepare(photo) for photo in photos]
    options = ["--weights", weights, "--device", "cpu", "--precision", precision]

    def network():
        maps = predict_each(
            predictor, ready, lambda item: item, lambda _, own: own.saliency(), count=len(ready)
        )
        collections.deque(maps, maxlen=0)

    def run(*arguments):
        with contextlib.redirect_stdout(io.StringIO()):
            command([*map(str, arguments), *options], standalone_mode=False)

    ways = [
        network,
        lambda: run("predict", dataset / "images", "--out", tempfile.mkdtemp(dir=folder)),
        lambda: run("eval", "--gt", dataset),
    ]
    rounds = [[timeit.timeit(work, number=1) for work in ways] for _ in range(3)]
    return [len(photos) / min(times) for times in zip(*rounds, strict=True)]


def row(work, ours, against, theirs, ratio, target):
    verdict = "met" if ratio >= target else "**missed**"
    print(f"| {work} | {ours} | {against} | {theirs} | {ratio:.2f}× | {target}× | {verdict} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dataset", type=Path, help="A folder with images/ and masks/.")
    parser.add_argument("--weights", nargs="+", default=["bundled"], help="For the folder's rows.")
    parser.add_argument("--against", metavar="PYTHON", help="One with another fastsod, to start.")
    options = parser.parse_args()
    print("| Work | fastsod | Against | | Ratio | Target | |\n|---|--:|---|--:|--:|--:|---|")
    with tempfile.TemporaryDirectory() as folder:
        photo = list_files(options.dataset.resolve() / "images")[0]
        if options.against:
            pythons = (sys.executable, options.against)
            starts = [[cold_start(own, photo, folder) for own in pythons] for _ in range(7)]
            ours, theirs = np.median(starts, axis=0)
            cells = [f"{seconds:.2f} s, {size:.0f} MB" for seconds, size in (ours, theirs)]
            row("Cold `predict`", cells[0], "The other version", cells[1], theirs[0] / ours[0], 5)
        rounds = [[rate_of_processes(count) for count in (1, 2)] for _ in range(3)]
        one, two = map(statistics.median, zip(*rounds, strict=True))
        row("Two processes", f"{two:.0f} /s", "One alone", f"{one:.0f} /s", two / one, 0.9)
        for weights, precision in itertools.product(options.weights, ("fp32", "bf16")):
            alone, *rates = folder_rates(options.dataset, weights, precision, Path(folder))
            for name, rate in zip(("predict", "eval"), rates, strict=True):
                work = f"`{name}`, {Path(weights).stem}, {precision}"
                row(work, f"{rate:.1f} /s", "The network", f"{alone:.1f} /s", rate / alone, 0.85)


if __name__ == "__main__":
    main()
