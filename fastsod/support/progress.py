"""Progress bars that keep quiet for short work and stay readable in a log file."""

import logging
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from tqdm import tqdm

from fastsod.support.aliases import Record

Item = TypeVar("Item")
_options: Record = {}


def hide_bars() -> None:
    """For a process whose work another one reports."""
    _options["disable"] = True


@contextmanager
def quiet_loggers(*names: str) -> Iterator[None]:
    """Hold back other libraries' warnings about their own workings. "" is the root logger."""
    levels = {logger: logger.level for logger in map(logging.getLogger, names)}
    try:
        for logger in levels:
            logger.setLevel(logging.ERROR)
        yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)


def print_above_bars(report: Callable[[str], None]) -> Callable[[str], None]:
    def print_line(text: str) -> None:
        with tqdm.external_write_mode():
            report(text)

    return print_line


def progress_bar(description: str, total: float, **options: Any) -> "tqdm[Any]":
    on_terminal = sys.stderr.isatty()
    seconds = 0.2 if on_terminal else 15
    options |= _options
    return tqdm(desc=description, total=total, delay=seconds, mininterval=seconds, **options)


def progress[Item](items: Iterable[Item], description: str, total: int) -> Iterator[Item]:
    with progress_bar(description, total, unit="image", leave=False) as bar:
        for item in items:
            yield item
            bar.update()
