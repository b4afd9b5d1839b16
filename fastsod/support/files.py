"""The one way that files are written: nothing is replaced until its replacement is whole."""

import json
import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

PARTIAL_PATTERN = f".{'[0-9a-f]' * 8}.partial"  # of a file that is still being written


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    """The error of a full disk names no file by itself."""
    try:
        yield
    except OSError as error:
        if error.filename and not Path(error.filename).match(PARTIAL_PATTERN):
            raise
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error


@contextmanager
def appending(path: Path) -> Iterator[BinaryIO]:
    with _blaming(path), path.open("ab") as file:
        yield file


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path`, and its permissions, once it is whole.

    Each writer has a file of its own, so of two at once, one wins and neither is garbled.
    """
    partial = path.with_name(f".{secrets.token_hex(4)}.partial")
    try:
        with _blaming(path):
            with partial.open("x+b") as file:
                yield file
            with suppress(OSError):
                shutil.copymode(path, partial)
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _write_through(file: BinaryIO, content: bytes) -> None:
    file.write(content)
    file.flush()
    os.fsync(file.fileno())


def write_atomically(path: Path, content: bytes) -> None:
    """Replace `path` with `content`, or leave it as it was, even if the power fails."""
    with replacing(path) as file:
        _write_through(file, content)


def write_together(contents: Mapping[Path, bytes]) -> None:
    """Write files that the user named. If one cannot be written, none is replaced.

    A link is followed. A pipe or a device, such as /dev/stdout, is written to as it is.
    """
    with ExitStack() as stack:
        for path, content in contents.items():
            is_stream = path.absolute().is_relative_to("/dev/fd") or path.parent == Path("/dev")
            if is_stream or (path.exists() and not path.is_file()):
                with appending(path) as stream:
                    stream.write(content)
                continue
            path.parent.mkdir(parents=True, exist_ok=True)
            with _blaming(path):
                _write_through(stack.enter_context(replacing(path.resolve())), content)


def json_text(content: object) -> str:
    return json.dumps(content, indent=2, default=str) + "\n"
