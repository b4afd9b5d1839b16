"""The whole `fastsod eval` command beside a PySODMetrics loop, start-up and decoding included.

python -m benchmarks.evaluation MASKS MAPS...
"""

import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image

from benchmarks.rows import Row, argument_parser, report

# Name, image count, and the sizes of masks and of maps; None keeps a picture as it is.
CASES = [
    ("maps as published", 1200, None, None),
    ("maps of 256², masks of 640×480", 1200, (640, 480), (256, 256)),
    ("maps of 128×96", 1200, (128, 96), (128, 96)),
    ("maps of 3840×2160", 24, (3840, 2160), (3840, 2160)),
]
PEER = """
import json, pathlib, sys, cv2, py_sod_metrics as peer
measures = [peer.MAE(), peer.Smeasure(), peer.Fmeasure(), peer.Emeasure(), peer.WeightedFmeasure()]
for path in sorted(pathlib.Path("masks").iterdir()):
    mask, pred = (cv2.imread(f"{name}/{path.name}", 0) for name in ("masks", "maps"))
    pred = pred if pred.shape == mask.shape else cv2.resize(pred, mask.shape[::-1])
    for measure in measures:
        measure.step(pred, mask)
json.dump({"s": [measure.get_results() for measure in measures][1]["sm"]}, open("peer.json", "w"))
"""
OURS = ["-m", "fastsod", "eval", "--pred=maps", "--gt=masks", "--json=ours.json"]


def lay_out(folder, pairs, count, *sizes):
    for side, (name, size) in enumerate(zip(("masks", "maps"), sizes, strict=True)):
        (folder / name).mkdir()
        for index, pair in enumerate(itertools.islice(itertools.cycle(pairs), count)):
            target = folder / name / f"{index}.png"
            if size is None:
                target.write_bytes(pair[side].read_bytes())
            else:
                resampling = Image.Resampling.BILINEAR if side else Image.Resampling.NEAREST
                Image.open(pair[side]).convert("L").resize(size, resampling).save(target)


def seconds(arguments, folder, rounds=5):
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        subprocess.run([sys.executable, *arguments], cwd=folder, check=True, capture_output=True)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def rows(masks, methods):
    pairs = [(mask, maps / mask.name) for maps in methods for mask in sorted(masks.iterdir())]
    for name, count, *sizes in CASES:
        with tempfile.TemporaryDirectory() as folder:
            lay_out(Path(folder), pairs, count, *sizes)
            ours, theirs = seconds(OURS, folder), seconds(["-c", PEER], folder, rounds=1)
            a, b = (json.loads(Path(folder, f"{n}.json").read_text()) for n in ("ours", "peer"))
        assert abs(a["s"] - b["s"]) < 1e-3  # OpenCV resizes in fixed point.
        yield Row(f"{count:,} {name}", ours, "s", "PySODMetrics", theirs, 10)


if __name__ == "__main__":
    parser = argument_parser(__doc__)
    parser.add_argument("masks", type=Path)
    parser.add_argument("maps", type=Path, nargs="+")
    options = parser.parse_args()
    report("evaluation", rows(options.masks, options.maps), options.json)
