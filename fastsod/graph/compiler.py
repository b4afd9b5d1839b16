"""`torch.compile`, for as long as it works. It needs compilers that may be absent."""

import warnings
from collections.abc import Callable
from typing import Any

import torch

from fastsod.support.errors import FallbackWarning, first_line


class Compiler:
    """With `replays`, what it compiles runs as CUDA graphs of torch's own making."""

    def __init__(self, replays: bool = False) -> None:
        self.options, self.has_failed = {"triton.cudagraphs": replays}, False

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """The first call is eager. It fills the caches that a compiled one would be stale after."""
        compiled = torch.compile(function, dynamic=False, options={**self.options})
        has_run = False

        def call(*arguments: object) -> Any:
            nonlocal has_run
            chosen, has_run = compiled if has_run and not self.has_failed else function, True
            return chosen(*arguments)

        return call

    def attempt[Result](self, work: Callable[[], Result]) -> Result:
        """Do `work`; again without the compiler, if that fails. A backward pass compiles late."""
        from torch._dynamo.exc import TorchDynamoException

        try:
            return work()
        except TorchDynamoException as error:
            if self.has_failed:
                raise
            self.has_failed = True
            message = f"the network runs uncompiled, which is slower: {first_line(error)}"
            warnings.warn(message, FallbackWarning, stacklevel=2)
        return work()
