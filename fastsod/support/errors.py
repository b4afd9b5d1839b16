"""Failures that a user can cure. The command line prints these without a traceback."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager


class FastsodError(Exception):
    """An error whose message names the cause and the cure."""


class InputError(FastsodError, ValueError):
    """A file, array or option that cannot be used as given."""


class KernelUnavailableError(FastsodError, ImportError):
    """A compiled kernel that is missing or does not load."""


class FallbackWarning(UserWarning):
    """A fast way did not work here, and a slower one gives the same results."""


def first_line(error: BaseException) -> str:
    """Its kind and the start of its message, for errors whose messages run to pages."""
    return f"{type(error).__name__}: {' '.join(str(error).strip().splitlines()[:2])[:300]}"


class StoppedError(FastsodError):
    """Work that saved itself and ended because it was asked to."""

    def __init__(self, message: str, signals: Sequence[int]) -> None:
        super().__init__(message)
        self.signals = signals  # none, if it was another process of the run that was asked

    @property
    def exit_status(self) -> int:
        return 128 + self.signals[0] if self.signals else 1


def raise_problems(problems: Sequence[str], most: int = 10) -> None:
    """Raise one error for all that is wrong, so that it can be put right in one go."""
    if problems:
        rest = [f"and {len(problems) - most} more problems"] if len(problems) > most else []
        raise InputError("\n".join([*problems[:most], *rest]))


@contextmanager
def noting(problems: list[str]) -> Iterator[None]:
    """Add an `InputError` to `problems`, and go on."""
    try:
        yield
    except InputError as error:
        problems.append(str(error))


def name_some(names: Sequence[object], most: int = 5) -> str:
    """List the first few names for a message, and count the rest."""
    shown = ", ".join(str(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"
