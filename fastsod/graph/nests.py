"""Tensors nested in tuples, lists and dicts, as modules take and return them."""

from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

import torch

_CONSTANTS = (bool, int, float, str, type(None), torch.dtype, torch.device, torch.Size)
Nest = Any
Outline = tuple[object, ...] | None  # a nest without its leaves; None stands for one leaf


class UntraceableError(Exception):
    """A graph would not do what this module's Python does. The message says why."""


def flatten(nest: Nest, leaf_type: type, leaves: list[Any]) -> Outline:
    """Append the nest's leaves, and return its outline, which can be a dict's key."""
    kind = type(nest)
    if issubclass(kind, leaf_type):
        leaves.append(nest)
        return None
    if kind in _CONSTANTS:
        return kind, nest
    if kind in (dict, OrderedDict):
        return kind, tuple(flatten(item, leaf_type, leaves) for item in nest.values()), tuple(nest)
    if kind in (tuple, list) or (issubclass(kind, tuple) and hasattr(kind, "_fields")):
        return kind, tuple(flatten(item, leaf_type, leaves) for item in nest)
    raise UntraceableError(f"it takes or returns a {kind.__name__}")


def rebuild(outline: Nest, leaves: Iterator[object]) -> Nest:
    if outline is None:
        return next(leaves)
    kind, content, *keys = outline
    if kind in _CONSTANTS:
        return content
    items = [rebuild(item, leaves) for item in content]
    if keys:
        return kind(zip(keys[0], items, strict=True))
    return kind(items) if kind in (tuple, list) else kind(*items)
