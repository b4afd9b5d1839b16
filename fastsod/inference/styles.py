"""How a result is finished: its background, its crop, its threshold and its file format."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageColor, ImageFilter, ImageOps

from fastsod.data.colour import to_srgb
from fastsod.data.photos import Photo
from fastsod.data.shrinking import resize
from fastsod.inference.close_up import WHOLE, Window
from fastsod.runtime.matting import composite
from fastsod.support.errors import InputError

BLUR = "blur"
BLUR_SIDE, BLUR_RADIUS = 256, 5  # so the blur is 2% of the photo's longer side
DEFAULT_MARGIN = 0.05
PICTURE_SUFFIXES = {"png": ".png", "webp": ".webp", "jpeg": ".jpg"}
VIDEO_FORMATS = ("mp4", "mov", "webm")
WITHOUT_ALPHA = ("jpeg", "mp4")

Colour = tuple[int, int, int]
Background = Colour | Image.Image | str  # The only text is BLUR.
Levels = NDArray[np.uint8]


def format_named(word: str) -> str:
    """From a file's suffix, or a name that the user gave."""
    return word.removeprefix(".").lower().replace("jpg", "jpeg")


def parse_colour(text: str) -> Colour | None:
    """A CSS name, #rrggbb or rgb(r, g, b)."""
    try:
        red, green, blue, *opacity = ImageColor.getrgb(text)
    except ValueError:
        return None
    return checked_colour((red, green, blue, *(item for item in opacity if item != 255)))


def checked_colour(levels: tuple[int, ...]) -> Colour:
    if len(levels) != 3 or not all(
        isinstance(n, int | np.integer) and 0 <= n <= 255 for n in levels
    ):
        raise InputError(
            f"a background colour must be opaque: three levels of 0 to 255, not {levels}"
        )
    return int(levels[0]), int(levels[1]), int(levels[2])


def backdrop_of(photo: Photo) -> Image.Image:
    return Image.fromarray(to_srgb(photo.flattened(), photo.profile))


@dataclass(frozen=True)
class Style:
    background: Background | None = None  # of a cut-out
    margin: float | None = None  # of a cropped cut-out, as a share of its subject's longer side
    threshold: float | None = None  # of a mask
    picture_format: str = "png"
    video_format: str | None = None

    def __post_init__(self) -> None:
        if self.margin is not None and not 0 <= self.margin <= 10:
            raise InputError(f"the margin must lie in [0, 10], not {self.margin}")
        if self.threshold is not None and not 0 <= self.threshold < 1:
            raise InputError(f"the threshold must lie in [0, 1), not {self.threshold}")

    def check_fits(self, kinds: Collection[str]) -> None:
        if "cutout" not in kinds and (self.background is not None or self.margin is not None):
            raise InputError("--background and --crop are for cut-outs; add --save cutout")
        if "mask" not in kinds and self.threshold is not None:
            raise InputError("--threshold is for masks; add --save mask")

    def suffix(self, kind: str, is_video: bool) -> str:
        is_clear = kind == "cutout" and self.background is None
        name = (
            (self.video_format or ("mov" if is_clear else "mp4"))
            if is_video
            else self.picture_format
        )
        if is_clear and name in WITHOUT_ALPHA:
            raise InputError(f"{name.upper()} has no transparency; give the cut-out a --background")
        return f".{name}" if is_video else PICTURE_SUFFIXES[name]


def _blurred_background(photo: Levels, alpha: Levels, threads: int) -> Levels:
    """Blurred without the object, which would otherwise leave a halo of its colours."""
    height, width = (max(1, length * BLUR_SIDE // max(alpha.shape)) for length in alpha.shape)
    small = Image.fromarray(resize(photo, (height, width), "area", threads))
    clear = Image.fromarray(255 - resize(alpha, (height, width), "area", threads))
    blur = ImageFilter.GaussianBlur(BLUR_RADIUS)
    small.putalpha(clear.point(lambda level: max(level, 8)))
    blurred = small.convert("RGBa").filter(blur).convert("RGBA").convert("RGB")
    return resize(np.asarray(blurred), (alpha.shape[0], alpha.shape[1]), "bilinear", threads)


def _subject_window(alpha: Levels, margin: float) -> Window:
    """Its rows and columns, within the photo. Without a subject, all of it."""
    height, width = alpha.shape
    left, top, right, bottom = Image.fromarray(alpha).getbbox() or (0, 0, width, height)
    room = round(margin * max(right - left, bottom - top))
    return np.s_[max(top - room, 0) : bottom + room, max(left - room, 0) : right + room]


def finish_cut_out(rgba: Levels, photo: Levels, style: Style, threads: int = 1) -> Levels:
    """RGBA, or RGB on a background. A picture fills the result, and is cut to its shape."""
    window = WHOLE if style.margin is None else _subject_window(rgba[..., 3], style.margin)
    cut = np.ascontiguousarray(rgba[window])
    if style.background is None:
        return cut
    height, width, _ = cut.shape
    if isinstance(style.background, Image.Image):
        ground = np.array(ImageOps.fit(style.background, (width, height)))
    elif isinstance(style.background, tuple):
        ground = np.tile(np.array(style.background * width, np.uint8), height)
        ground = ground.reshape(height, width, 3)
    else:
        ground = np.ascontiguousarray(_blurred_background(photo, rgba[..., 3], threads)[window])
    composite(cut, ground, threads)
    return ground
