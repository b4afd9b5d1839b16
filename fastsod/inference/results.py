"""Result files. Each ends in a seal, by which a later run knows what it may replace.

A seal is a digest of the kind of result, the input's bytes, and the file's own bytes before it. So
it stops matching when the file is edited in any way, and it never matches another photo's result.
"""

import hashlib
import os
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, PngImagePlugin

from fastsod.data.decoding import decoder_errors, open_file
from fastsod.data.photos import Photo
from fastsod.inference.styles import format_named
from fastsod.support.aliases import Record
from fastsod.support.errors import InputError
from fastsod.support.files import replacing

SOFTWARE = "fastsod"  # in a result's metadata, so that it is not taken for a photo
PNG_END = bytes.fromhex("0000000049454e44ae426082")
BLOCK_BYTES = 2**20
QUALITY = 95  # of JPEG, and of WebP's colours
LARGEST_SIDES = {"webp": 16_383, "jpeg": 65_500}


class Output(NamedTuple):
    path: Path
    kind: str
    source: Path
    overwrite: bool = False


def _seal(file: BinaryIO, length: int, output: Output) -> bytes:
    """What follows the first `length` bytes: something that the format's readers pass over."""
    with decoder_errors(output.source), open_file(output.source) as source:
        digest = hashlib.file_digest(source, "sha256")
    digest.update(output.kind.encode())
    file.seek(0)
    for start in range(0, length, BLOCK_BYTES):
        digest.update(file.read(min(BLOCK_BYTES, length - start)))
    return _framed(digest.hexdigest(), output.path)


def _framed(digest: str, path: Path) -> bytes:
    text = f"{SOFTWARE}\0{digest}".encode()
    if (suffix := path.suffix.lower()) == ".webm":  # a Void element
        return bytes([0xEC, 0x80 | len(text)]) + text
    if suffix != ".png":  # an MP4's `free` box, which also lies beyond a JPEG's or a WebP's end
        return struct.pack(">I", len(text) + 8) + b"free" + text
    chunk = b"tEXt" + text
    return struct.pack(">I", len(text)) + chunk + struct.pack(">I", zlib.crc32(chunk)) + PNG_END


def is_in_the_way(output: Output) -> bool:
    """Whether anything is at the path but an unedited result of the same kind and input."""
    path = output.path
    if not os.path.lexists(path):
        return False
    if output.overwrite or path.is_symlink() or not path.is_file():
        return path.is_dir() or not output.overwrite
    with path.open("rb") as file:
        length = max(0, file.seek(0, os.SEEK_END) - len(_framed("0" * 64, path)))
        return _seal(file, length, output) != file.read()


def kept_files(paths: str) -> InputError:
    return InputError(
        f"predicting would overwrite {paths}, and only an unedited result of the same kind and "
        "input is replaced; choose another --out, or pass --overwrite"
    )


@contextmanager
def writing(output: Output) -> Iterator[BinaryIO]:
    """A file for a whole picture or video, which is then sealed and put in place."""
    output.path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(output.path) as file:
        yield file
        length = file.seek(
            -len(PNG_END) if output.path.suffix.lower() == ".png" else 0, os.SEEK_END
        )
        seal = _seal(file, length, output)
        file.seek(length)
        file.write(seal)
        if is_in_the_way(output):  # It has come or changed since the run was planned.
            raise kept_files(str(output.path))


def is_result(image: Image.Image) -> bool:
    if image.format in ("JPEG", "WEBP"):
        return SOFTWARE.encode() + b"\0" in image.info.get("exif", b"")
    return image.info.get("Software") == SOFTWARE


def _saving_options(name: str, is_grey: bool) -> Record:
    if name == "png":
        notes = PngImagePlugin.PngInfo()
        notes.add_text("Software", SOFTWARE)
        return {"pnginfo": notes, "compress_level": 1, "compress_type": zlib.Z_RLE}
    exif = Image.Exif()
    exif[ExifTags.Base.Software] = SOFTWARE
    if name == "jpeg":
        return {"exif": exif, "quality": QUALITY, "subsampling": 0}
    # For a lossless WebP, the quality is only the effort.
    return {"exif": exif, "lossless": is_grey, "quality": 20 if is_grey else QUALITY, "method": 1}


def write_picture(output: Output, pixels: NDArray[np.uint8], icc_profile: bytes | None) -> None:
    name = format_named(output.path.suffix)
    if max(pixels.shape[:2]) > LARGEST_SIDES.get(name, 2**31):
        raise InputError(f"{output.source} is too large for {name.upper()}; use --format png")
    if name == "jpeg" and pixels.shape[2:] == (4,):
        pixels = Photo.of(pixels).flattened()
    options = _saving_options(name, pixels.ndim == 2)
    with writing(output) as file:
        Image.fromarray(pixels).save(
            file, name, icc_profile=icc_profile if pixels.ndim == 3 else None, **options
        )
