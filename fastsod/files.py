"""Writing weights and reports."""

import json
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    """The error of a full disk names no file by itself."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error


@contextmanager
def appending(path: Path) -> Iterator[BinaryIO]:
    with _blaming(path), path.open("ab") as file:
        yield file


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole."""
    partial = path.with_name(f".{zlib.crc32(os.fsencode(path.name)):08x}.partial")
    try:
        with _blaming(path):
            with partial.open("wb") as file:
                yield file
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    """Replace `path` with `content`, or leave it as it was, even if the power fails."""
    with replacing(path) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def json_text(content: object) -> str:
    return json.dumps(content, indent=2, default=str) + "\n"


def write_text(path: Path, text: str) -> None:
    """In place, so that `path` may be a link, a pipe or /dev/stdout."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with _blaming(path):
        path.write_bytes(text.encode())
