"""The processes that share a run: one, or those that torchrun started."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, distributed, nn

from fastsod.ops.placement import Placement


@dataclass(frozen=True)
class Processes:
    rank: int = 0
    count: int = 1
    count_here: int = 1  # on this machine

    @property
    def leads(self) -> bool:
        """Whether this is the process that reports and writes."""
        return self.rank == 0

    def place(self, device: str, precision: str) -> Placement:
        """As `Placement.choose`, with a GPU of its own for each process."""
        placement = Placement.choose(device, precision)
        if placement.device == torch.device("cuda"):
            local_rank = os.environ.get("LOCAL_RANK", "0")
            placement = Placement.choose(f"cuda:{local_rank}", precision)
        return placement

    def total(self, values: Tensor) -> Tensor:
        """The sum over the processes, in place."""
        if self.count > 1:
            distributed.all_reduce(values)
        return values

    def wait(self) -> None:
        self.total(torch.zeros(1))

    def share_statistics(self, model: nn.Module) -> None:
        """Give every process the leader's BatchNorm statistics, which are the ones saved."""
        for buffer in model.buffers() if self.count > 1 else ():
            distributed.broadcast(buffer, src=0)


@contextmanager
def joined() -> Iterator[Processes]:
    """Join torchrun's other processes, if there are any, or a group that the caller has made."""
    is_ours = int(os.environ.get("WORLD_SIZE", "1")) > 1 and not distributed.is_initialized()
    if is_ours:
        distributed.init_process_group(
            "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
        )
    if not (distributed.is_available() and distributed.is_initialized()):
        yield Processes()
        return
    count_here = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    try:
        yield Processes(distributed.get_rank(), distributed.get_world_size(), count_here)
    finally:
        if is_ours:
            distributed.destroy_process_group()
