"""The main commands as people run them, start-up included, on small and large inputs.

python -m benchmarks.commands DATASET

The dataset needs images/ and masks/. The large photos and the video are made from it.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import av
import numpy as np
from PIL import Image

from benchmarks.rows import Row, argument_parser, report
from fastsod.data.demo import write_scenes
from fastsod.data.listing import list_files

LARGE_COUNT, FRAME_COUNT, SCENE_COUNT = 10, 150, 100
SHORT_SECONDS = 3  # A command that ends sooner is run three times.
# A child's peak counts its parent's size at the fork, so a small process must start it.
COLD = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1000)
"""
COMMANDS = {
    "`--help`": "--help",
    "`predict`, one photo": "predict photo.jpg --out {out}",
    "`predict`, one photo, `accurate`": "predict photo.jpg --weights accurate --out {out}",
    "`predict`, {count} photos": "predict data/images --out {out}",
    f"`predict`, {LARGE_COUNT} of 4000×3000": "predict large --out {out}",
    f"`predict`, {FRAME_COUNT} frames of 1920×1080": "predict clip.mp4 --out {out}",
    f"`predict --depth`, {SCENE_COUNT} scenes": "predict scenes --depth scenes/depth --out {out}",
    "Cut-outs of the {count}": "predict data/images --save cutout --out {out}",
    f"Cut-outs of the {LARGE_COUNT}": "predict large --save cutout --out {out}",
    "Cut-outs of the frames": "predict clip.mp4 --save cutout --out {out}",
    "`inspect`, {count} photos": "inspect data",
    "`eval --weights --html`, {count} photos": "eval --weights bundled --gt data --html {out}.html",
    f"`eval-depth --weights`, {SCENE_COUNT} scenes": "eval-depth --weights bundled --gt scenes",
    "`train --init bundled`, 20 steps": "train --init bundled --data data --steps 20 --out {out}",
    "`export`": "export --out {out}.onnx",
    "`profile`": "profile --weights bundled",
    "`doctor`": "doctor",
}


def write_pan(photo, path):
    wide = np.asarray(photo.resize((1920 + 2 * FRAME_COUNT, 1080)))
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 30, width=1920, height=1080)
        for left in range(0, 2 * FRAME_COUNT, 2):
            frame = av.VideoFrame.from_ndarray(wide[:, left : left + 1920].copy(), "rgb24")
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def lay_out(dataset, folder):
    (folder / "data").symlink_to(dataset.resolve())
    (folder / "large").mkdir()
    paths = list_files(dataset / "images")
    photos = [Image.open(path).convert("RGB") for path in paths[:LARGE_COUNT]]
    for index, photo in enumerate(photos):
        photo.resize((4000, 3000)).save(folder / f"large/{index}.jpg", quality=90)
    photos[0].save(folder / "photo.jpg")
    write_pan(photos[0], folder / "clip.mp4")
    write_scenes(folder / "scenes", SCENE_COUNT, seed=0)
    return len(paths)


def seconds_and_megabytes(words, folder):
    arguments = words.format(out=Path(tempfile.mkdtemp(dir=folder), "out")).split()
    command = [sys.executable, "-c", COLD, sys.executable, "-m", "fastsod", *arguments]
    return np.float64(subprocess.check_output(command, cwd=folder).split())


def rows(dataset):
    with tempfile.TemporaryDirectory() as folder:
        count = lay_out(dataset, Path(folder))
        for work, words in COMMANDS.items():
            runs = [seconds_and_megabytes(words, folder)]
            if runs[0][0] < SHORT_SECONDS:
                runs += [seconds_and_megabytes(words, folder) for _ in range(2)]
            seconds, megabytes = np.median(runs, axis=0).tolist()
            yield Row(work.format(count=count), seconds, "s", megabytes=megabytes)


if __name__ == "__main__":
    parser = argument_parser(__doc__)
    parser.add_argument("dataset", type=Path)
    options = parser.parse_args()
    report("commands", rows(options.dataset), options.json)
