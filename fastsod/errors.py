"""Failures that a user can cure. The command line prints these without a traceback."""

from collections.abc import Sequence


class FastsodError(Exception):
    """An error whose message names the cause and the cure."""


class InputError(FastsodError, ValueError):
    """A file, array or option that cannot be used as given."""


class KernelUnavailableError(FastsodError, ImportError):
    """A compiled kernel that is missing or does not load."""


def name_some(names: Sequence[object], most: int = 5) -> str:
    """List the first few names for a message, and count the rest."""
    shown = ", ".join(str(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"
