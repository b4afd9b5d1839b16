"""How much a video's maps flicker, with steadying and without, on clips made from photos.

python -m benchmarks.flicker PHOTOS
"""

from pathlib import Path

import numpy as np
from PIL import Image

import fastsod
from benchmarks.rows import Row, argument_parser, report
from fastsod.data.listing import list_files
from fastsod.inference.steadying import Steadier

PHOTO_COUNT, FRAME_COUNT, SETTLING_FRAMES = 20, 12, 3
WIDTH, HEIGHT, NOISE = 640, 480, 4
SPEEDS = {"A still scene": 0, "A pan by 2 pixels a frame": 2}


def maps_of_clip(predictor, photo, speed, random):
    """(frames, 2, H, W): as the network gives them, and steadied."""
    scene = np.asarray(photo.resize((WIDTH + speed * FRAME_COUNT, HEIGHT)))
    steadier, maps = Steadier(), []
    for left in speed * np.arange(FRAME_COUNT):
        frame = scene[:, left : left + WIDTH] + random.normal(0, NOISE, (HEIGHT, WIDTH, 3))
        prepared = predictor.prepare(frame.clip(0, 255).round().astype(np.uint8))
        (prediction,) = predictor.predict([prepared])
        plain = prediction.saliency()
        prediction.steady(steadier)
        maps.append([plain, prediction.saliency()])
    return np.array(maps[SETTLING_FRAMES:])


def rows(folder):
    predictor, random = fastsod.Predictor(), np.random.default_rng(0)
    photos = [Image.open(path).convert("RGB") for path in list_files(folder)[:PHOTO_COUNT]]
    for work, speed in SPEEDS.items():
        changes = []
        for photo in photos:
            maps = maps_of_clip(predictor, photo, speed, random)
            change = maps[1:, ..., : WIDTH - speed] - maps[:-1, ..., speed:]  # of the same points
            changes.append(255 * np.abs(change).mean(axis=(0, 2, 3)))
        plain, steadied = np.mean(changes, axis=0).tolist()
        yield Row(work, steadied, "levels", "no steadying", plain, 2)


if __name__ == "__main__":
    parser = argument_parser(__doc__)
    parser.add_argument("photos", type=Path)
    options = parser.parse_args()
    report("flicker", rows(options.photos), options.json)
