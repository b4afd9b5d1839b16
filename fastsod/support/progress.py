"""Progress bars that keep quiet for short work and stay readable in a log file."""

import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

from fastsod.support.aliases import Record

if TYPE_CHECKING:
    from tqdm import tqdm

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


@cache
def _bar_class() -> "type[tqdm[Any]]":
    from tqdm.std import TqdmDefaultWriteLock, tqdm  # type: ignore[attr-defined]

    # tqdm's own lock would fix the host's multiprocessing start method, and start a helper process.
    # Its monitor is a thread that never ends.
    settings = {"_lock": TqdmDefaultWriteLock.th_lock, "monitor_interval": 0}
    return type("Bar", (tqdm,), settings)


def _seconds_between_lines() -> float:
    return 0.2 if sys.stderr.isatty() else 15


def print_above_bars(report: Callable[[str], None]) -> Callable[[str], None]:
    def print_line(text: str) -> None:
        with _bar_class().external_write_mode():
            report(text)

    return print_line


def progress_bar(description: str, total: float, **options: Any) -> "tqdm[Any]":
    seconds = _seconds_between_lines()
    options = {"delay": seconds, "mininterval": seconds, "miniters": 0} | options | _options
    return _bar_class()(desc=description, total=total, **options)


def progress[Item](items: Iterable[Item], description: str, total: int) -> Iterator[Item]:
    """Short work gets no bar, which saves tqdm's import. A `total` of 0 is unknown."""
    due, bar = time.monotonic() + _seconds_between_lines(), None
    with ExitStack() as stack:
        for done, item in enumerate(items, 1):
            yield item
            if bar is not None:
                bar.update()
            elif done != total and time.monotonic() > due:
                options: Record = {"unit": "image", "leave": False, "initial": done, "delay": 0}
                bar = stack.enter_context(progress_bar(description, total, **options))
