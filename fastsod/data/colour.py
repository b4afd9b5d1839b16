"""Colour spaces other than sRGB, which is the one that networks read."""

import io
import threading
from fractions import Fraction
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

TILE = 256  # FFmpeg takes seconds to set up a conversion, so all pictures go through at one size.


class CodePoints(NamedTuple):
    """A colour space by its numbers in ITU-T H.273, as video, HEIC and AVIF state it."""

    primaries: int
    transfer: int

    @property
    def is_far_from_srgb(self) -> bool:
        """BT.2020 or P3 primaries, or PQ or HLG."""
        return self.primaries in (9, 11, 12) or self.transfer in (16, 18)


Profile = bytes | CodePoints | None  # an ICC profile, code points, or sRGB


@lru_cache(32)
def _icc_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None if the profile is broken or is for other channels: viewers then ignore it too."""
    srgb = ImageCms.createProfile("sRGB")
    try:
        return ImageCms.buildTransform(
            ImageCms.ImageCmsProfile(io.BytesIO(profile)), srgb, mode, "RGB"
        )
    except (ImageCms.PyCMSError, OSError):
        return None


@lru_cache(32)
def changes_rgb(profile: bytes) -> bool:
    """Whether an RGB picture looks different with this ICC profile. Most profiles are sRGB."""
    if (transform := _icc_transform(profile, "RGB")) is None:
        return False
    cube = (np.indices((6, 6, 6)).reshape(3, 1, -1).T * 51).astype(np.uint8)
    shown = np.asarray(transform.apply(Image.fromarray(cube)))
    return bool(np.abs(shown.astype(int) - cube).max() > 4)


def convert_to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """An RGB, grey or CMYK picture in sRGB."""
    transform = _icc_transform(profile, image.mode) if profile else None
    return transform.apply(image) if transform else image.convert("RGB")


class _ToneMapper:
    def __init__(self, space: CodePoints) -> None:
        from av.filter import Graph

        self.graph, self.lock = Graph(), threading.Lock()
        source = f"in_primaries={space.primaries}:in_transfer={space.transfer}"
        self.graph.link_nodes(
            self.graph.add_buffer(width=TILE, height=TILE, format="rgb24", time_base=Fraction(1)),
            self.graph.add("scale", f"{source}:out_primaries=bt709:out_transfer=iec61966-2-1"),
            self.graph.add("format", "rgb24"),
            self.graph.add("buffersink"),
        ).configure()

    def __call__(self, pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
        import av

        tiles = np.zeros((-(-pixels.size // (3 * TILE**2)), TILE, TILE, 3), np.uint8)
        tiles.reshape(-1)[: pixels.size] = pixels.reshape(-1)
        with self.lock:
            for tile in tiles:
                self.graph.vpush(av.VideoFrame.from_ndarray(tile, "rgb24"))
                tile[...] = self.graph.vpull().to_ndarray()
        return tiles.reshape(-1)[: pixels.size].reshape(pixels.shape)


_tone_mapper = cache(_ToneMapper)


def to_srgb(pixels: NDArray[np.uint8], profile: Profile) -> NDArray[np.uint8]:
    """(H, W, 3) RGB in the profile's colour space, as sRGB."""
    if isinstance(profile, CodePoints):
        return _tone_mapper(profile)(pixels) if profile.is_far_from_srgb else pixels
    return np.asarray(convert_to_srgb(Image.fromarray(pixels), profile)) if profile else pixels
