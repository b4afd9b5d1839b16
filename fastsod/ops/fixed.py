"""Work on weights that a predictor does once, and training does at every call."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, TypeVar, cast

import torch

Method = TypeVar("Method", bound=Callable[..., Any])
_memory: ContextVar[dict[Any, Any] | None] = ContextVar("memory", default=None)


@contextmanager
def fixed_weights(memory: dict[Any, Any]) -> Iterator[None]:
    """Inside, layers keep their folded and packed weights in `memory`. The model is untouched."""
    token = _memory.set(memory)
    try:
        yield
    finally:
        _memory.reset(token)


def weights_are_fixed() -> bool:
    return not torch.compiler.is_dynamo_compiling() and _memory.get() is not None


def from_weights(method: Method) -> Method:
    """Marks a method whose result depends only on the weights and on its hashable arguments."""

    @wraps(method)
    def recall(*arguments: Any) -> Any:
        if torch.compiler.is_dynamo_compiling() or (memory := _memory.get()) is None:
            return method(*arguments)
        if (key := (method, *arguments)) not in memory:
            with torch.autocast(next(arguments[0].parameters()).device.type, enabled=False):
                memory[key] = method(*arguments)
        return memory[key]

    return cast(Method, recall)
