"""The run folder: its files, who may write them, and the settings that it remembers."""

import fcntl
import hashlib
import os
import platform
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import fastsod
from fastsod.recipes import CONFIG_FORMAT, parse_file, read_recipe
from fastsod.support.aliases import Record
from fastsod.support.errors import InputError
from fastsod.support.files import PARTIAL_PATTERN, json_text, write_atomically
from fastsod.support.user_code import is_reference
from fastsod.support.weight_paths import WEIGHTS_NAME
from fastsod.train.config import DEMO, NAMING_CODE, storable

EVENTS_PREFIX = "events.out.tfevents."
KEY_LENGTH = 32
NAMING_FILES = {"data", "val", "split", "init", "backbone_weights", "teacher"}


class RunFolder:
    """A run's files lie in `path`. Its `home` differs only while it waits to replace another."""

    def __init__(self, path: Path, home: Path | None = None) -> None:
        self.path, self.home = path, home or path
        self.config = path / "config.json"
        self.weights = path / WEIGHTS_NAME
        self.best = path / "best.safetensors"
        self.checkpoint = path / "last.safetensors"
        self.log = path / "log.csv"
        self.validation = path / "validation.jsonl"
        self.scores = path / "scores.json"
        self.events = path / "tensorboard"
        self.teacher_maps = path / "teacher"  # kept only until the run has finished
        self.demo = self.home / DEMO

    def teacher_map(self, key: str) -> Path:
        return self.teacher_maps / f"{hashlib.sha256(key.encode()).hexdigest()[:KEY_LENGTH]}.png"

    def delete_teacher_maps(self) -> None:
        for pattern in (f"{'[0-9a-f]' * KEY_LENGTH}.png", PARTIAL_PATTERN):
            for file in self.teacher_maps.glob(pattern):
                file.unlink()
        with suppress(OSError):  # It is missing, or holds something of the user's.
            self.teacher_maps.rmdir()

    def stage(self, number: int) -> "RunFolder":
        return RunFolder(self.path / f"stage{number}", self.home / f"stage{number}")

    def holds_run(self) -> bool:
        """Whether its config.json is ours. Many programs write a file of that name."""
        with suppress(FileNotFoundError, NotADirectoryError):
            versions = parse_file(self.config).get("versions")
            return isinstance(versions, dict) and "fastsod" in versions
        return False

    def write_settings(self, settings: Mapping[str, Any]) -> None:
        versions = {"fastsod": fastsod.__version__, "python": platform.python_version()}
        versions |= {name: version(name) for name in ("torch", "timm", "numpy", "pillow")}
        record = {"format": CONFIG_FORMAT, "versions": versions, "working_folder": Path.cwd()}
        # A stage starts from the one before, which will move with it.
        if (
            self.path != self.home
            and Path(init := settings.get("init") or "").parent == self.path.parent
        ):
            settings = {**settings, "init": self.home.parent / Path(init).name}
        write_atomically(
            self.config, json_text({**storable(settings), "out": self.home, **record}).encode()
        )

    def read_settings(self) -> Record:
        """The run's settings, with paths that hold from wherever it is resumed."""
        settings = read_recipe(self.config)
        start = Path(parse_file(self.config).get("working_folder", Path.cwd()))
        if start == Path.cwd():
            return settings

        def from_here(key: str, name: str) -> str:
            if is_reference(name):
                return str(start / name)
            is_file = key in NAMING_FILES and name != DEMO and (start / name).exists()
            return str(start / name) if is_file else name

        for table in (settings, *settings.get("stages", ())):
            for key in table.keys() & (NAMING_FILES | NAMING_CODE):
                if isinstance(given := table[key], list):
                    table[key] = [from_here(key, name) for name in given]
                elif given:
                    table[key] = from_here(key, given)
        return settings

    def stages(self) -> list["RunFolder"]:
        """Those that its own settings list. A run that the user put in stage1/ is not one."""
        count = len(parse_file(self.config).get("stages", ())) if self.holds_run() else 0
        return [self.stage(number + 1) for number in range(count)]

    def own_files(self) -> list[Path]:
        """All that the run has written but the demo's scenes. A config comes after its results."""
        if not self.holds_run():
            return []
        stages = self.stages()
        files = [file for stage in stages for file in stage.own_files()] + [self.weights]
        if not stages:
            events = self.events.glob(f"{EVENTS_PREFIX}*")
            files += [file for file in events if file.name.removeprefix(EVENTS_PREFIX).isdigit()]
            files += [self.best, self.checkpoint, self.log, self.validation, self.scores]
        return [file for file in (*files, self.config) if file.exists()]

    def has_checkpoint(self) -> bool:
        return any(folder.checkpoint.exists() for folder in (self, *self.stages()))

    def delete_partial_files(self) -> None:
        """Those that a killed trainer left. Only the holder of the lock may do this."""
        for folder in (self, *self.stages()):
            for file in folder.path.glob(PARTIAL_PATTERN):
                file.unlink()

    def clear(self) -> None:
        """Delete what the run wrote, and nothing else."""
        folders = [*self.stages(), self]
        self.delete_partial_files()
        for file in self.own_files():
            file.unlink()
        for folder in folders:
            folder.delete_teacher_maps()
            for path in (folder.events, folder.path)[: 1 if folder is self else 2]:
                with suppress(OSError):  # It is missing, or holds something of the user's.
                    path.rmdir()

    def check_is_free(self) -> None:
        if any(not path.match(PARTIAL_PATTERN) for path in self.path.iterdir()):
            cures = ", or pass --resume or --overwrite" if self.holds_run() else ""
            raise InputError(
                f"{self.path} already exists and is not empty; choose another --out{cures}"
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep a second trainer out. The lock ends with this process, however that ends."""
        if self.path.is_file():
            raise InputError(f"{self.path} already exists and is a file; choose another --out")
        self.path.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            with suppress(OSError):  # Some network file systems have no locks.
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    raise InputError(f"another process is training in {self.path}") from None
            yield
        finally:
            os.close(descriptor)
