"""Threads for decoding and scoring, both of which release the interpreter lock."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from fastsod.support.host import usable_cores


def map_in_threads[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    ahead: int = 16,
    most_threads: int = 64,
) -> Iterator[Result]:
    """Results in order. Unlike an executor's `map`, it holds a bounded number of them."""
    threads = min(usable_cores(), most_threads)
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > max(ahead, threads):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
