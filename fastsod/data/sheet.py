"""Contact sheets: a row for each sample, with its photo and maps as the library reads them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageOps

from fastsod.data.dataset import Sample
from fastsod.data.decoding import Values
from fastsod.data.photos import read_srgb

CELL = 160
CAPTION_HEIGHT = 16
GAP = 4
PAPER = (225, 228, 235)

Strip = tuple[str, Sequence[Values]]  # a caption, and uint8 pictures or maps in [0, 1]


def sample_strip(sample: Sample, *predicted: Values) -> Strip:
    """The photo, its mask and depth (near bright) if it has them, then anything `predicted`."""
    pictures: list[Values] = [read_srgb(sample.image, least_side=CELL)]
    if (mask := sample.read_mask()) is not None:
        pictures.append(mask.salient)
    if (depth := sample.read_depth()) is not None:
        pictures.append(depth.nearness * depth.valid)
    return "/".join(sample.image.parts[-3:]), [*map(shrunk, pictures), *map(shrunk, predicted)]


def shrunk(values: Values) -> NDArray[np.uint8]:
    levels = values if values.dtype == np.uint8 else (values * 255).astype(np.uint8)
    return np.asarray(ImageOps.contain(Image.fromarray(levels), (CELL, CELL)))


def contact_sheet(strips: Sequence[Strip], columns: int) -> Image.Image:
    width = max(len(pictures) for _, pictures in strips) * (CELL + GAP) + 2 * GAP
    height = max(len(pictures[0]) for _, pictures in strips) + CAPTION_HEIGHT + GAP
    columns = min(columns, len(strips))
    sheet = Image.new("RGB", (columns * width, -(-len(strips) // columns) * height), PAPER)
    for index, (caption, pictures) in enumerate(strips):
        left, top = index % columns * width + GAP, index // columns * height
        ImageDraw.Draw(sheet).text((left, top + 2), caption[-50:], fill="black")
        for place, picture in enumerate(pictures):
            sheet.paste(
                Image.fromarray(picture), (left + place * (CELL + GAP), top + CAPTION_HEIGHT)
            )
    return sheet
