"""Photos, masks and saliency maps as arrays. Pillow decodes; this module says what pixels mean."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from fastsod.errors import InputError
from fastsod.pixels import foreground

MAX_PIXELS = 80_000_000
GREY_TOLERANCE = 24  # between the channels of a grey picture, which lossy formats pull apart
GREY_LEVELS = "grey levels"  # the kind of mask that has to be cut at a threshold
RESAMPLING = {"bilinear": Image.Resampling.BILINEAR, "area": Image.Resampling.BOX}

Size = tuple[int, int]  # height, width


def too_large(name: object) -> InputError:
    return InputError(f"{name} has more than {MAX_PIXELS:,} pixels; shrink it")


@contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    """A picture not yet decoded. Any failure to read it becomes an `InputError`."""
    try:
        # Given a name, Pillow maps uncompressed files into memory, and then garbles a turned TIFF.
        with path.open("rb") as file, Image.open(file) as image:
            if image.width * image.height > MAX_PIXELS:
                raise too_large(path)
            yield image
    except Image.DecompressionBombError:
        raise too_large(path) from None
    except UnidentifiedImageError:
        raise InputError(f"cannot read {path}: it is empty, damaged or not a picture") from None
    except (OSError, SyntaxError) as error:
        raise InputError(f"cannot read {path} as an image ({error})") from error


def read_size(path: Path) -> Size:
    """The size that a viewer shows, from the header alone."""
    with opened(path) as image:
        # The base class's method: the PNG plugin's decodes the picture to look for late metadata.
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
        is_turned = orientation in (5, 6, 7, 8) and image.format != "TIFF"  # TIFF reports it turned
        return (image.width, image.height) if is_turned else (image.height, image.width)


def read_upright(source: Path | Image.Image, least_side: int | None = None) -> Image.Image:
    """Decode a picture and turn it as a viewer would.

    With `least_side`, a large JPEG is decoded at a fraction of its size, which is much faster.
    """
    if isinstance(source, Image.Image):
        return ImageOps.exif_transpose(source)
    with opened(source) as image:
        if least_side is not None:
            image.draft(None, (least_side, least_side))
        ImageOps.exif_transpose(image, in_place=True)
        return image


def is_wide(image: Image.Image) -> bool:
    """Whether it has one channel of more than eight bits."""
    return image.mode.startswith(("I", "F"))


def _narrowed(image: Image.Image, name: object) -> NDArray[np.uint8]:
    """A 16-bit picture, or a float one in [0, 1], at eight bits."""
    white = 1 if image.mode == "F" else 65535
    values = np.asarray(image)
    if not (values.min() >= 0 and values.max() <= white):
        raise InputError(f"{name} has values outside [0, {white}]")
    narrow: NDArray[np.uint8] = np.rint(values * (255 / white)).astype(np.uint8)
    return narrow


def _has_colour(image: Image.Image) -> bool:
    if image.mode in ("1", "L"):
        return False
    red, green, blue = map(np.asarray, image.convert("RGB").split())
    gaps = (np.maximum(band, green) - np.minimum(band, green) for band in (red, blue))
    return any(gap.max() > GREY_TOLERANCE for gap in gaps)


def to_grey(image: Image.Image, name: object, kind: str) -> NDArray[np.uint8]:
    """The one 8-bit channel of a picture that should hold a `kind` of grey map."""
    if is_wide(image):
        return _narrowed(image, name)
    if image.has_transparency_data:
        image = image.convert("RGBA")
    if _has_colour(image):
        raise InputError(f"{name} is in colour (colour-mapped or HHA?), but a {kind} must be grey")
    grey = np.asarray(image if image.mode == "L" else image.convert("L"))
    if image.mode != "RGBA":
        return grey
    alpha = np.asarray(image.getchannel("A"))
    if alpha.min() == alpha.max():
        return grey
    # Painted on a clear layer: in one shade, the alpha is the map; otherwise clear counts as black.
    painted = grey[alpha > 0]
    if painted.min() < painted.max():
        on_black: NDArray[np.uint8] = np.rint(grey * (alpha / 255)).astype(np.uint8)
        return on_black
    if painted.max() < grey.max():
        raise InputError(
            f"{name} is clear where it is brightest, so either part could be the object; "
            "save it without transparency"
        )
    return alpha


def open_photo(source: Path | Image.Image, least_side: int | None = None) -> Image.Image:
    """An upright picture in RGB."""
    image = read_upright(source, least_side)
    if is_wide(image):
        image = Image.fromarray(_narrowed(image, source))
    if image.mode == "P":
        image = image.convert("RGBA")  # A palette may carry transparency, which RGB cannot take.
    return image if image.mode == "RGB" else image.convert("RGB")


def read_photo(source: Path | Image.Image) -> NDArray[np.uint8]:
    """(H, W, 3) RGB."""
    return np.asarray(open_photo(source))


def read_saliency(path: Path) -> NDArray[np.uint8]:
    """(H, W) predicted saliency."""
    return to_grey(read_upright(path), path, "saliency map")


def read_mask_and_kind(path: Path) -> tuple[NDArray[np.bool_], str]:
    """(H, W), true on the salient object; and how the file says so."""
    image = read_upright(path)
    if image.mode == "P" and _has_colour(image.convert("RGBA")):
        return np.asarray(image) != 0, "colour palette"  # Annotation tools number objects from 1.
    if image.mode == "1" or (image.mode.startswith("I") and np.asarray(image).max() <= 255):
        values = np.asarray(image).astype(np.uint8)  # 0/1 or 0/255, whatever the container
    else:
        values = to_grey(image, path, "mask")
    if values.max() == 1:
        return foreground(values), "0 and 1"
    has_greys = (values + np.uint8(1)).max() > 1  # 255 wraps round to 0.
    return foreground(values), GREY_LEVELS if has_greys else "black and white"


def read_mask(path: Path) -> NDArray[np.bool_]:
    return read_mask_and_kind(path)[0]


def resize(values: NDArray[Any], side: int, resampling: str) -> NDArray[Any]:
    """An 8-bit or float32 picture squeezed to a square, without aliasing."""
    return np.asarray(Image.fromarray(values).resize((side, side), RESAMPLING[resampling]))


def check_same_orientation(size: Size, name: object, photo_size: Size, photo_name: object) -> None:
    """Maps of another size are resized to fit, which would ruin one lying on its side."""
    if size != photo_size and size == photo_size[::-1]:
        raise InputError(
            f"{name} is {size[1]}×{size[0]} but {photo_name} is {photo_size[1]}×{photo_size[0]}; "
            "rotate one to match the other"
        )
