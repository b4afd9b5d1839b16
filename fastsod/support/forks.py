"""Forked workers. Reading small files is mostly Python code, which threads cannot share.

A process pool would pickle the function and each item, and its workers would outlive a killed
parent, or leave it waiting for a killed worker.
"""

import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import batched, cycle, islice
from typing import BinaryIO, NoReturn

from fastsod.support import host
from fastsod.support.errors import FastsodError

ITEMS_PER_WORKER = 64  # With fewer, a fork costs more than it saves.
ITEMS_PER_MESSAGE = 8


def _worker_count(item_count: int) -> int:
    """Only a process that is fastsod's own is forked, and none that may hold a lock or a GPU."""
    is_plain = threading.active_count() == 1 and "torch" not in sys.modules
    is_safe = host.is_command and sys.platform == "linux" and is_plain
    return min(host.usable_cores(), item_count // ITEMS_PER_WORKER) if is_safe else 0


def _serve[Item](
    function: Callable[[Item], object],
    batches: Sequence[Sequence[Item]],
    pipe: BinaryIO,
    parents_pipes: Sequence[BinaryIO],
) -> NoReturn:
    """Send each batch's results. If the parent has gone, the next write ends this process."""
    try:
        for inherited in parents_pipes:
            inherited.close()
        for batch in batches:
            try:
                message: object = list(map(function, batch))
            except Exception as error:
                message = error
            pickle.dump(message, pipe)
            pipe.flush()
    finally:
        os._exit(0)


def _end(worker: int) -> None:
    with suppress(ProcessLookupError, ChildProcessError):  # if SIGCHLD is ignored
        os.kill(worker, signal.SIGKILL)
        os.waitpid(worker, 0)


def map_in_forks[Item, Result](
    function: Callable[[Item], Result],
    items: Sequence[Item],
    otherwise: Callable[[Callable[[Item], Result], Sequence[Item]], Iterator[Result]] = map,
) -> Iterator[Result]:
    """Results in order. Only they leave a worker, so `function` must have no other effect.

    Where forking is not safe or would not pay, `otherwise` does the work.
    """
    if (count := _worker_count(len(items))) < 2:
        yield from otherwise(function, items)
        return
    batches, pipes = list(batched(items, ITEMS_PER_MESSAGE)), list[BinaryIO]()
    with ExitStack() as stack:
        for place in range(count):
            reading, writing = os.pipe()
            pipes.append(stack.enter_context(os.fdopen(reading, "rb")))
            with os.fdopen(writing, "wb") as pipe:
                if not (worker := os.fork()):
                    _serve(function, batches[place::count], pipe, pipes)
            stack.callback(_end, worker)
        for source in islice(cycle(pipes), len(batches)):
            try:
                message = pickle.load(source)
            except (EOFError, pickle.UnpicklingError):
                raise FastsodError("a worker process was killed; memory may have run out") from None
            if isinstance(message, Exception):
                raise message
            yield from message
