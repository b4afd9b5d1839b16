"""Users' own networks and losses, named as FILE.py:NAME. Only what a user names is imported."""

import hashlib
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from fastsod.support.errors import FastsodError, InputError

_folders: dict[str, Path] = {}  # of the modules that users' files have imported from beside them


def is_reference(text: object) -> bool:
    """Whether it means a file, even if it lacks the name."""
    return isinstance(text, str) and (text.endswith(".py") or ".py:" in text)


def is_own(source: object) -> bool:
    """As opposed to nothing, or the name of one of fastsod's."""
    return is_reference(source) or is_lost(source) or not isinstance(source, str | None)


def split_reference(reference: str) -> tuple[Path, str]:
    file, colon, name = reference.rpartition(":")
    if not (colon and file.endswith(".py") and name.isidentifier()):
        raise InputError(f"{reference} must be FILE.py:NAME, where NAME is defined in that file")
    return Path(file), name


def name_of(thing: object) -> str:
    return getattr(thing, "__name__", type(thing).__name__)


def label(source: object) -> str:
    """What a run's settings keep. Of an object, that can only be its name."""
    return source if isinstance(source, str) else f"<{name_of(source)}>"


def is_lost(source: object) -> bool:
    """Whether it is the label of an object that has not been given again."""
    return isinstance(source, str) and source.startswith("<") and source.endswith(">")


def identity(source: object) -> str:
    """The name alone, which stays when a file moves, or an object is put into one."""
    return label(source).strip("<>").rpartition(".py:")[2]


@contextmanager
def _beside(folder: Path) -> Iterator[None]:
    """Let a file import its neighbours. Two authors' folders may each have a `utils`."""
    for name in [name for name, home in _folders.items() if home != folder]:
        sys.modules.pop(name, None)
        del _folders[name]
    known = set(sys.modules)
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        for name in sys.modules.keys() - known:
            file, top = vars(sys.modules[name]).get("__file__") or "", name.partition(".")[0]
            if file.startswith((f"{folder / top}.py", f"{folder / top}{os.sep}")):
                _folders[name] = folder


def _run_file(path: Path) -> ModuleType:
    name = f"_fastsod_user_{hashlib.sha256(os.fsencode(path)).hexdigest()[:12]}"
    sys.modules[name] = module = ModuleType(name)
    vars(module).update(__file__=str(path), __path__=[str(path.parent)], __package__=name)
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


@contextmanager
def blaming(source: object) -> Iterator[None]:
    """An error in a named file becomes one message with its line. An object's stays as it is."""
    try:
        yield
    except Exception as error:
        if isinstance(error, FastsodError) or not isinstance(source, str):
            raise
        path, _ = split_reference(source)
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path.resolve())]
        place = f"{path}, line {lines[-1]}" if lines else source
        raise InputError(f"{place}: {type(error).__name__}: {error}") from error


@contextmanager
def resolved(source: object) -> Iterator[Any]:
    """What FILE.py:NAME stands for. Anything but text stands for itself."""
    if not isinstance(source, str):
        yield source
        return
    if is_lost(source):
        raise InputError(
            f"{identity(source)} was given to this run as a Python object, which a run cannot "
            "store; give it again, as that object or as FILE.py:NAME"
        )
    path, name = split_reference(source)
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    with blaming(source), _beside(path.resolve().parent):
        if name not in (defined := vars(_run_file(path.resolve()))):
            raise InputError(f"{path} defines no {name}")
        yield defined[name]
