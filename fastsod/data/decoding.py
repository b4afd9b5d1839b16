"""Picture files to pixels. Pillow decodes, and OpenCV where Pillow would lose stored bits."""

import os
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from io import BufferedReader
from pathlib import Path
from types import ModuleType
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, PngImagePlugin, UnidentifiedImageError

from fastsod.data.listing import UNSUPPORTED_SUFFIXES, has_suffix
from fastsod.support.errors import InputError

MAX_PIXELS = 80_000_000
LARGEST_PNG_TEXT = 2**26  # Pillow stops at one megabyte, which an editor's history can exceed.
UPRIGHT = 1
QUARTER_TURNS = (5, 6, 7, 8)
# By EXIF orientation: whether the axes swap, and then the steps along rows and columns.
_TURNS = {
    **{1: (False, 1, 1), 2: (False, 1, -1), 3: (False, -1, -1), 4: (False, -1, 1)},
    **{5: (True, 1, 1), 6: (True, 1, -1), 7: (True, -1, -1), 8: (True, -1, 1)},
}
_TRANSPOSITIONS = {
    **{2: Image.Transpose.FLIP_LEFT_RIGHT, 3: Image.Transpose.ROTATE_180},
    **{4: Image.Transpose.FLIP_TOP_BOTTOM, 5: Image.Transpose.TRANSPOSE},
    **{6: Image.Transpose.ROTATE_270, 7: Image.Transpose.TRANSVERSE, 8: Image.Transpose.ROTATE_90},
}
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_TIFF_SUFFIXES = (".tif", ".tiff")

Size = tuple[int, int]  # height, width
Values = NDArray[Any]  # of any integer or floating type


class Header(NamedTuple):
    size: Size  # as a viewer shows it
    orientation: int = UPRIGHT  # EXIF's


class Stored(NamedTuple):
    """A map's numbers at their full precision, upright."""

    values: Values  # (H, W), or (H, W, 3) RGB, or (H, W, 4) RGBA
    indices: NDArray[np.uint8] | None = None  # (H, W), if the colours come from a palette


def too_large(name: object) -> InputError:
    return InputError(f"{name} has more than {MAX_PIXELS:,} pixels; shrink it")


@contextmanager
def decoder_errors(name: object, kind: str = "an image") -> Iterator[None]:
    """Decoders raise errors of every class for a bad file. Each becomes an `InputError`."""
    try:
        yield
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise too_large(name) from None
    except UnidentifiedImageError:
        raise InputError(f"cannot read {name}: it is empty, damaged or not a picture") from None
    except MemoryError:
        raise InputError(f"cannot read {name}: there is not enough memory") from None
    except Exception as error:
        cause = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
        raise InputError(f"cannot read {name} as {kind} ({cause})") from error


def open_file(path: Path) -> BufferedReader:
    if has_suffix(path, UNSUPPORTED_SUFFIXES):
        raise InputError(f"cannot read {path}: {path.suffix} files are not supported; convert it")
    if not stat.S_ISREG(path.stat().st_mode):  # Opening a pipe could wait for ever.
        raise InputError(f"cannot read {path}: it is not a regular file")
    return path.open("rb")


class _RaisedTextLimit:
    """Pillow's limit is a global, so it is raised only while one of our files is open."""

    def __init__(self) -> None:
        self._lock, self._readers, self._before = threading.Lock(), 0, 0
        os.register_at_fork(after_in_child=lambda: setattr(self, "_lock", threading.Lock()))

    def __enter__(self) -> None:
        with self._lock:
            if self._readers == 0:
                self._before = PngImagePlugin.MAX_TEXT_CHUNK
                PngImagePlugin.MAX_TEXT_CHUNK = max(self._before, LARGEST_PNG_TEXT)
            self._readers += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._readers -= 1
            if self._readers == 0:
                PngImagePlugin.MAX_TEXT_CHUNK = self._before


_raised_text_limit = _RaisedTextLimit()


def _open_image(file: BinaryIO) -> Image.Image:
    # Registering the HEIF plugin would change what the host's own Image.open accepts.
    head = file.read(32)
    file.seek(0)
    if head[4:8] == b"ftyp" and head[8:12] in _HEIF_BRANDS and b"avif" not in head:
        from pillow_heif import HeifImageFile

        return HeifImageFile(file)  # type: ignore[no-untyped-call]
    return Image.open(file)


@contextmanager
def opened(source: Path | BinaryIO, name: object = None) -> Iterator[Image.Image]:
    """A picture not yet decoded. Any failure to read it becomes an `InputError`."""
    # Given a name, Pillow maps uncompressed files into memory, and then garbles a turned TIFF.
    with (
        decoder_errors(name or source),
        _raised_text_limit,
        open_file(source) if isinstance(source, Path) else source as file,
    ):
        image = _open_image(file)
        if image.width * image.height > MAX_PIXELS:
            raise too_large(name or source)
        yield image


def orientation_of(image: Image.Image) -> int:
    """From the metadata read so far. If that is garbled, viewers show the picture as stored."""
    try:
        # The base class's method: the PNG plugin's decodes the picture to look for late metadata.
        orientation = int(Image.Image.getexif(image).get(ExifTags.Base.Orientation, UPRIGHT))
    except Exception:
        return UPRIGHT
    return orientation if orientation in _TURNS else UPRIGHT


def turned_size(size: Size, orientation: int) -> Size:
    return (size[1], size[0]) if orientation in QUARTER_TURNS else size


def turned[Scalar: np.generic](values: NDArray[Scalar], orientation: int) -> NDArray[Scalar]:
    """(H, W, ...) stored values, as a viewer shows them under an EXIF orientation."""
    swaps, down, across = _TURNS[orientation]
    return np.ascontiguousarray((values.swapaxes(0, 1) if swaps else values)[::down, ::across])


def header_of(image: Image.Image) -> Header:
    size, orientation = (image.height, image.width), orientation_of(image)
    is_turned_already = image.format == "TIFF"
    return Header(size if is_turned_already else turned_size(size, orientation), orientation)


def _deep_tiff_header(path: Path) -> Header | None:
    """For a TIFF of more than eight bits a sample. Pillow does not even open some of those."""
    if not has_suffix(path, _TIFF_SUFFIXES):
        return None
    from tifffile import TiffFile

    with decoder_errors(path), open_file(path) as file:
        if file.read(2) not in (b"II", b"MM"):
            return None  # It is misnamed, and Pillow goes by the content.
        with TiffFile(file, offset=0) as tiff:
            page = tiff.pages.first
            size, bits = (page.imagelength, page.imagewidth), np.max(page.bitspersample)
            orientation = int(page.tags.valueof(ExifTags.Base.Orientation, UPRIGHT))
    if size[0] * size[1] > MAX_PIXELS:
        raise too_large(path)
    return Header(turned_size(size, orientation), orientation) if bits > 8 else None


def read_header(path: Path) -> Header:
    if header := _deep_tiff_header(path):
        return header
    with opened(path) as image:
        return header_of(image)


def upright(image: Image.Image) -> Image.Image:
    """Decode a picture and turn it as a viewer would. The result may be `image` itself."""
    image.load()
    # ImageOps.exif_transpose also rewrites the EXIF block, which one mistyped tag makes fail.
    transposition = _TRANSPOSITIONS.get(orientation_of(image))
    return image if transposition is None else image.transpose(transposition)


_importing = threading.Lock()


@cache
def opencv() -> ModuleType:
    with _importing:
        search_path = os.environ.get("LD_LIBRARY_PATH")
        import cv2

        # Its import adds the working folder to the libraries that child processes would search.
        os.environ.pop("LD_LIBRARY_PATH", None)
        os.environ.update({} if search_path is None else {"LD_LIBRARY_PATH": search_path})
        return cv2


def _decode_with_opencv(path: Path) -> Values:
    cv2 = opencv()
    with decoder_errors(path):
        values: Values | None = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if values is None:
        raise InputError(f"cannot read {path}: it is truncated, damaged or of a rare sample type")
    return values if values.ndim == 2 else values[..., [2, 1, 0, 3][: values.shape[2]]]


def stored_in(image: Image.Image) -> Stored:
    image = upright(image)
    indices = np.asarray(image) if image.mode == "P" else None
    if image.mode.startswith(("I", "F")):
        return Stored(np.asarray(image))
    mode = "RGBA" if image.has_transparency_data else "L" if image.mode in ("1", "L") else "RGB"
    return Stored(np.asarray(image if image.mode == mode else image.convert(mode)), indices)


def read_stored(path: Path, are_measurements: bool = False) -> Stored:
    """A mask's, saliency map's or depth map's numbers.

    A PGM is scaled so that its stated maximum is white, unless its values `are_measurements`.
    """
    if _deep_tiff_header(path):
        return Stored(_decode_with_opencv(path))  # which turns a TIFF, but nothing else
    with opened(path) as image:
        may_be_deep = image.format == "PNG" and image.mode in ("RGB", "RGBA")
        if not (may_be_deep or (image.format == "PPM" and are_measurements)):
            return stored_in(image)
        return Stored(turned(_decode_with_opencv(path), orientation_of(image)))
