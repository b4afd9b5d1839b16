"""The processes that share a command: one, or those that torchrun started. One needs no torch."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from fastsod.support.progress import hide_bars

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Processes:
    rank: int = 0
    count: int = 1
    count_here: int = 1  # on this machine

    @property
    def leads(self) -> bool:
        """Whether this is the process that reports and writes."""
        return self.rank == 0

    def own_device(self, name: str) -> str:
        """Where the name leaves it open, a GPU of its own for each process."""
        if self.count == 1 or name not in ("auto", "cuda"):
            return name
        import torch

        is_gpu = name == "cuda" or torch.cuda.is_available()
        return f"cuda:{os.environ.get('LOCAL_RANK', '0')}" if is_gpu else name

    def share[Item](self, items: Sequence[Item]) -> Sequence[Item]:
        """A stretch of them, so that results gathered by rank are in the items' own order."""
        return items[
            len(items) * self.rank // self.count : len(items) * (self.rank + 1) // self.count
        ]

    def gather[Item](self, own: Item) -> list[Item]:
        """Each process's, by rank."""
        gathered: list[Any] = [own] * self.count
        if self.count > 1:
            from torch import distributed

            distributed.all_gather_object(gathered, own)
        return gathered

    def total(self, values: "Tensor") -> "Tensor":
        """The sum over the processes, in place."""
        if self.count > 1:
            from torch import distributed

            distributed.all_reduce(values)
        return values

    def wait(self) -> None:
        self.gather(None)


ALONE = Processes()


@contextmanager
def joined(exchanges_on_gpus: bool = False) -> Iterator[Processes]:
    """Join torchrun's other processes, if there are any, or a group that the caller has made."""
    import torch
    from torch import distributed

    is_ours = int(os.environ.get("WORLD_SIZE", "1")) > 1 and not distributed.is_initialized()
    if is_ours:
        has_nccl = exchanges_on_gpus and torch.cuda.is_available()
        distributed.init_process_group("cpu:gloo,cuda:nccl" if has_nccl else "gloo")
    if not (distributed.is_available() and distributed.is_initialized()):
        yield ALONE
        return
    count_here = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    processes = Processes(distributed.get_rank(), distributed.get_world_size(), count_here)
    if not processes.leads:
        hide_bars()
    try:
        yield processes
    finally:
        if is_ours:
            distributed.destroy_process_group()
