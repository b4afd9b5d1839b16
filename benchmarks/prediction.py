"""What `Predictor` loses to reading and writing files, and to a second process.

python -m benchmarks.prediction DATASET
"""

import collections
import contextlib
import io
import statistics
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import fastsod
from benchmarks.rows import Row, argument_parser, report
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


def rate_of_processes(count):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    processes = [subprocess.Popen([sys.executable, "-c", LOOP], **pipes) for _ in range(count)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.write(b"\n")
        process.stdin.flush()
    return sum(float(process.communicate()[0]) for process in processes)


def folder_times(dataset, folder):
    """Milliseconds a photo: the network on decoded photos, `predict`, and `eval --weights`."""
    photos = list_files(dataset / "images")
    predictor = fastsod.Predictor(device="cpu")
    ready = [predictor.prepare(photo) for photo in photos]
    options = ["--weights", "bundled", "--device", "cpu"]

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
    return [1000 * min(times) / len(photos) for times in zip(*rounds, strict=True)]


def rows(dataset):
    rounds = [[1000 / rate_of_processes(count) for count in (1, 2)] for _ in range(3)]
    one, two = map(statistics.median, zip(*rounds, strict=True))
    yield Row("Two processes at once", two, "ms", "one process", one, 0.9)
    with tempfile.TemporaryDirectory() as folder:
        alone, *times = folder_times(dataset, Path(folder))
    for name, ms in zip(("predict", "eval --weights"), times, strict=True):
        yield Row(f"`{name}`", ms, "ms", "the network alone", alone, 0.85)


if __name__ == "__main__":
    parser = argument_parser(__doc__)
    parser.add_argument("dataset", type=Path, help="A folder with images/ and masks/.")
    options = parser.parse_args()
    report("folders", rows(options.dataset), options.json)
