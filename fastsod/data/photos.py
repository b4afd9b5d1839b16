"""Photos as a viewer shows them: upright, in their own colours, and without what alpha hides."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageStat

from fastsod.data.colour import CodePoints, Profile, changes_rgb, convert_to_srgb, to_srgb
from fastsod.data.decoding import Size, Values, decoder_errors, opened, upright
from fastsod.support.errors import InputError

LIGHT_SUBJECT = 190  # the mean grey level from which a subject stands out better on black


class Photo(NamedTuple):
    pixels: NDArray[np.uint8]  # (H, W, 3) RGB in the profile's space; black where alpha is 0
    alpha: NDArray[np.uint8] | None = None  # (H, W), unless all is opaque
    profile: Profile = None

    @classmethod
    def of(cls, pixels: NDArray[np.uint8], profile: Profile = None) -> "Photo":
        """From (H, W, 3) RGB or (H, W, 4) RGBA."""
        if pixels.shape[2] == 3 or pixels[..., 3].min() == 255:
            return cls(np.ascontiguousarray(pixels[..., :3]), None, profile)
        alpha = pixels[..., 3].copy()
        return cls(pixels[..., :3] * (alpha > 0)[..., None], alpha, profile)

    @property
    def size(self) -> Size:
        return self.pixels.shape[0], self.pixels.shape[1]

    def flattened(self) -> NDArray[np.uint8]:
        """(H, W, 3), with any clear parts filled in a shade against which the rest stands out."""
        if self.alpha is None:
            return self.pixels
        subject, alpha = Image.fromarray(self.pixels), Image.fromarray(self.alpha)
        shades = ImageStat.Stat(subject.convert("L"), alpha)
        is_light = shades.sum[0] > LIGHT_SUBJECT * shades.count[0]
        backdrop = Image.new("RGB", subject.size, "black" if is_light else "white")
        return np.asarray(Image.composite(subject, backdrop, alpha))


def to_eight_bits(values: Values, name: object) -> NDArray[np.uint8]:
    """A 16-bit picture, or a float one in [0, 1], at eight bits."""
    white = 1 if values.dtype.kind == "f" else 65535
    if not (values.min() >= 0 and values.max() <= white):
        raise InputError(f"{name} has values outside [0, {white}]")
    narrow: NDArray[np.uint8] = np.rint(values * (255 / white)).astype(np.uint8)
    return narrow


def _code_points(image: Image.Image, path: Path | None) -> CodePoints | None:
    """HEIC and AVIF may state their colour space by number, in place of an ICC profile."""
    if stated := image.info.get("nclx_profile"):
        return CodePoints(stated["color_primaries"], stated["transfer_characteristics"])
    if image.format != "AVIF" or path is None:
        return None
    import av  # Pillow does not pass these on.

    with path.open("rb") as file, av.open(file, "r") as container:
        codec = container.streams.video[0].codec_context
        return CodePoints(codec.color_primaries, codec.color_trc)


def photo_in(image: Image.Image, path: Path | None = None) -> Photo:
    """Decode an open picture, or the frame of an animation that it is at."""
    icc = image.info.get("icc_profile") or None
    code_points = None if icc else _code_points(image, path)
    image = upright(image)
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(to_eight_bits(np.asarray(image), path or "the image"))
    alpha = image.convert("RGBA").getchannel("A") if image.has_transparency_data else None
    if image.mode in ("L", "LA", "CMYK"):  # A result is RGB, so it could not keep their profile.
        image, icc = convert_to_srgb(image.convert(image.mode.rstrip("A")), icc), None
    if image.mode != "RGB":
        image = (image.convert("RGBA") if alpha else image).convert("RGB")
    pixels = to_srgb(np.asarray(image), code_points)
    profile = icc if icc and changes_rgb(icc) else None
    return Photo.of(np.dstack([pixels, np.asarray(alpha)]) if alpha else pixels, profile)


def read_photo(source: Path | Image.Image, least_side: int | None = None) -> Photo:
    """With `least_side`, a large JPEG is decoded at a fraction of its size, which is faster."""
    if isinstance(source, Image.Image):
        with decoder_errors("the picture"):
            return photo_in(source)
    with opened(source) as image:
        if least_side is not None:
            image.draft(None, (least_side, least_side))
        return photo_in(image, source)


def read_srgb(path: Path, least_side: int | None = None) -> NDArray[np.uint8]:
    """(H, W, 3) opaque sRGB, as a network should see the photo."""
    photo = read_photo(path, least_side)
    return to_srgb(photo.flattened(), photo.profile)
