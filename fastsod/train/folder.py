"""The run folder: its files, who may write them, and the settings that it remembers."""

import fcntl
import os
import platform
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import fastsod
from fastsod.errors import InputError
from fastsod.files import json_text, write_atomically
from fastsod.models.weights import WEIGHTS_NAME
from fastsod.recipes import CONFIG_FORMAT, parse_file, read_recipe
from fastsod.train.config import DEMO


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.json"
        self.weights = path / WEIGHTS_NAME
        self.best = path / "best.safetensors"
        self.checkpoint = path / "last.safetensors"
        self.log = path / "log.csv"
        self.validation = path / "validation.jsonl"
        self.scores = path / "scores.json"
        self.events = path / "tensorboard"
        self.demo = path / DEMO

    def stage(self, number: int) -> "RunFolder":
        return RunFolder(self.path / f"stage{number}")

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
        write_atomically(self.config, json_text({**settings, "out": self.path, **record}).encode())

    def read_settings(self) -> dict[str, Any]:
        """The run's settings, with paths that hold from wherever it is resumed."""
        settings = read_recipe(self.config)
        start = Path(parse_file(self.config).get("working_folder", Path.cwd()))
        if start == Path.cwd():
            return settings

        def from_here(name: str) -> str:
            return str(start / name) if name != DEMO and (start / name).exists() else name

        for key in settings.keys() & {"data", "val", "split"}:
            settings[key] = [from_here(name) for name in settings[key]]
        if settings.get("init"):
            settings["init"] = from_here(settings["init"])
        return settings

    def clear(self, keep_demo: bool = False) -> None:
        """Delete what a run writes, and nothing else."""
        number = 1
        while (stage := self.stage(number)).holds_run():
            stage.clear()
            number += 1
        if not keep_demo and DEMO in read_recipe(self.config).get("data", ()):
            shutil.rmtree(self.demo, ignore_errors=True)
        shutil.rmtree(self.events, ignore_errors=True)
        results = (self.weights, self.best, self.checkpoint, self.log, self.validation, self.scores)
        for path in (*results, self.config):
            path.unlink(missing_ok=True)

    def check_is_free(self) -> None:
        # A process killed while writing may have left a .partial file.
        if any(not path.name.endswith(".partial") for path in self.path.iterdir()):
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
