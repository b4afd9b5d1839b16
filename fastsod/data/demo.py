"""Generated RGB-D scenes: vivid objects on a floor, in front of dull clutter."""

import colorsys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from fastsod.data.decoding import read_stored
from fastsod.support.errors import InputError
from fastsod.support.files import replacing

SIDE = 128
SCENE_COUNTS = {"train": 512, "test": 64}
FOLDERS = ("images", "depth", "masks")


def _colour(random: np.random.Generator, least_saturation: float, most: float) -> tuple[int, ...]:
    hsv = random.uniform((0, least_saturation, 0.45), (1, most, 1))
    return tuple(round(255 * channel) for channel in colorsys.hsv_to_rgb(*hsv))


def _outline(random: np.random.Generator, x: float, y: float, radius: float) -> list[float]:
    """A polygon around (x, y): angular with few corners, a wavy blob with many."""
    angles = np.linspace(0, 2 * np.pi, random.choice([3, 4, 5, 6, 48, 48]), endpoint=False)
    angles += random.uniform(0, 2 * np.pi)
    radii = radius * (1 + random.uniform(0, 0.2) * np.sin(random.integers(2, 6) * angles))
    points = np.stack([x + radii * np.cos(angles), y + radii * np.sin(angles)], axis=1)
    return [float(coordinate) for coordinate in points.flat]


def draw_scene(random: np.random.Generator) -> tuple[Image.Image, Image.Image, Image.Image]:
    """A photo, its 8-bit depth with near bright, and its mask."""
    horizon = random.uniform(0.3, 0.55) * SIDE
    rows = np.arange(SIDE)[:, None].repeat(SIDE, axis=1)
    floor_nearness = np.clip((rows - horizon) / (SIDE - horizon), 0, 1)
    backdrop = np.where(
        (rows > horizon)[..., None], _colour(random, 0, 0.3), _colour(random, 0, 0.3)
    )
    photo = Image.fromarray(backdrop.astype(np.uint8))
    depth = Image.fromarray((20 + 150 * floor_nearness).astype(np.uint8))
    mask = Image.new("L", (SIDE, SIDE))

    def paint(outline: list[float], colour: tuple[int, ...], nearness: int, salient: bool) -> None:
        for layer, fill in ((photo, colour), (depth, nearness), (mask, 255 * salient)):
            ImageDraw.Draw(layer).polygon(outline, fill=fill)

    for nearness in np.sort(random.integers(30, 110, random.integers(3, 8))):
        x, radius = random.uniform(0, SIDE), random.uniform(0.05, 0.16) * SIDE
        y = horizon + (nearness - 20) / 150 * (SIDE - horizon) - radius  # standing on the floor
        paint(_outline(random, x, y, radius), _colour(random, 0, 0.35), int(nearness), False)
    for nearness in np.sort(random.integers(180, 250, random.integers(1, 3))):
        x, y, radius = random.uniform((0.2, 0.35, 0.14), (0.8, 0.75, 0.26)) * SIDE
        paint(_outline(random, x, y, radius), _colour(random, 0.65, 1), int(nearness), True)

    light = 1 + random.uniform(-0.25, 0.25) * (rows.T / SIDE - 0.5)
    lit = np.asarray(photo) * light[..., None] + random.normal(0, 5, (SIDE, SIDE, 3))
    return Image.fromarray(lit.clip(0, 255).astype(np.uint8)), depth, mask


def write_scenes(folder: Path, count: int, seed: int) -> None:
    """Write a dataset of `count` scenes. A file that is there is checked, and left alone."""
    random = np.random.default_rng(seed)
    for name in FOLDERS:
        (folder / name).mkdir(parents=True, exist_ok=True)
    for index in range(count):
        for name, picture in zip(FOLDERS, draw_scene(random), strict=True):
            if not (path := folder / name / f"{index:04}.png").exists():
                with replacing(path) as file:
                    picture.save(file, "png", compress_level=1)
            elif not np.array_equal(read_stored(path).values, np.asarray(picture)):
                raise InputError(f"{path} is not the demo's own; move it, or choose another --out")


def write_demo(folder: Path) -> None:
    """Write the demo's training and test sets, which share no scene."""
    for seed, (split, count) in enumerate(SCENE_COUNTS.items()):
        write_scenes(folder / split, count, seed)
