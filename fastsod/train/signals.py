"""Ctrl-C and SIGTERM as requests, so that a run can finish its step and save."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def stop_requests() -> Iterator[list[int]]:
    """The signals received so far. A second Ctrl-C does not wait."""
    received: list[int] = []

    def note(number: int, _: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    may_listen = threading.current_thread() is threading.main_thread()
    earlier = {number: signal.signal(number, note) for number in STOP_SIGNALS if may_listen}
    try:
        yield received
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
