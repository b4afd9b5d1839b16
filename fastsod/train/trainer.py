"""A network as it learns: its gradients, its optimiser and its averaged weights.

Nothing in an update waits for the device, so on a GPU the whole of it can be one CUDA graph.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from fastsod.data.batches import Batch
from fastsod.graph.compiler import Compiler
from fastsod.graph.cuda_graph import CudaGraph
from fastsod.graph.views import compiled, ran_as_one_graph
from fastsod.models import Network
from fastsod.models.own import copy_of
from fastsod.ops.placement import Placement
from fastsod.support.processes import Processes
from fastsod.support.user_code import blaming, is_reference
from fastsod.train.config import TrainConfig
from fastsod.train.generators import seed_generators
from fastsod.train.objective import LOSS_NAMES, Objective
from fastsod.train.optimiser import create_optimiser, step_unless
from fastsod.train.shared_norm import SharedStatistics

AVERAGE_WARM_UP = 10  # steps: an early average would be mostly the random start
# On a GPU, compiling takes a minute or two. Runs of this length earn that back.
FEWEST_COMPILED_STEPS = 20_000
FEWEST_COMPILED_MINUTES = 30


def is_worth_compiling(config: TrainConfig, device: torch.device) -> bool:
    if config.compile is not None:
        return config.compile
    limits = ((config.steps, FEWEST_COMPILED_STEPS), (config.minutes, FEWEST_COMPILED_MINUTES))
    return device.type == "cuda" and all(own is None or own >= least for own, least in limits)


@contextmanager
def _timing_convolutions() -> Iterator[None]:
    """cuDNN tries its algorithms on each new shape, which is slow, and remembers the fastest."""
    before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before


class Trainer:
    def __init__(
        self, model: Network, config: TrainConfig, placement: Placement, processes: Processes
    ) -> None:
        self.config, self.placement, self.processes = config, placement, processes
        device = placement.device
        self.model = model.to(device)
        self.result = copy_of(model) if config.average else model  # what is scored and saved
        self.own_source = config.model if is_reference(config.model) else None
        self.normalising: AbstractContextManager[Any] = nullcontext()
        if config.sync_batch_norm and processes.count > 1:
            self.normalising = SharedStatistics()
        self.optimiser = create_optimiser(model, config)
        self.scaler = torch.amp.GradScaler(device.type, enabled=placement.precision == "fp16")

        # A recording holds no Python, so it can hold neither DDP's hooks nor a user's loss.
        may_replay = device.type == "cuda" and config.compile is not False
        records = may_replay and processes.count == 1 and not config.own_losses
        self.compiler = None
        if is_worth_compiling(config, device):
            self.compiler = Compiler(may_replay and not records and config.accumulate == 1)
        network = compiled(model, self.compiler)
        self.objective: nn.Module = Objective(network, config, device, self.compiler)
        if processes.count > 1:
            self.objective = DistributedDataParallel(self.objective, find_unused_parameters=True)
        self.run_update: Callable[..., Tensor] = self._update
        if records:
            self.run_update = CudaGraph(
                self._update, model, device, partial(ran_as_one_graph, network.stored)
            )
        self._averaged_pairs: list[tuple[Tensor, Tensor]] = []

    def _backward(self, batch: Batch, names: Collection[str], is_last: bool) -> Tensor:
        """Add one part's gradients. Returns each loss's sum, and the images that it covers."""
        if batch.seed is not None:
            seed_generators(batch.seed, self.placement.device)
        ddp = self.objective if isinstance(self.objective, DistributedDataParallel) else None
        with ddp.no_sync() if ddp and not is_last else nullcontext():
            with self.placement.autocast(), self.normalising, blaming(self.own_source):
                sums = self.objective(batch._replace(seed=None), names)
            # DDP divides by the number of processes.
            loss = sums.sum() * (self.processes.count / self.config.batch_size)
            self.scaler.scale(loss).backward()
        labels = (batch.mask if name == "saliency" else batch.depth for name in LOSS_NAMES)
        counts = [sums.new_full((), 0 if label is None else len(label)) for label in labels]
        return torch.stack([sums.detach(), torch.stack(counts)])

    def _update(self, parts: Sequence[Batch], names: Collection[str]) -> Tensor:
        self.optimiser.zero_grad()
        own = [self._backward(part, names, part is parts[-1]) for part in parts]
        sums, counts = self.processes.total(torch.stack(own).sum(dim=0))
        self.scaler.unscale_(self.optimiser)
        learning = [item for item in self.model.parameters() if item.grad is not None]
        norm = nn.utils.get_total_norm(
            [item.grad for item in learning if item.grad is not None], foreach=True
        )
        means = sums / counts.clamp_min(1)
        # In fp16 an overflowing gradient is expected: the scaler skips it and lowers its scale.
        is_gradient_usable = norm.isfinite() | (self.scaler.scale(torch.ones_like(norm)) > 1)
        is_sound = is_gradient_usable & means.isfinite().all()
        if self.config.clip_norm:
            nn.utils.clip_grads_with_norm_(learning, self.config.clip_norm, norm, foreach=True)
        step_unless(~is_sound, self.optimiser, self.scaler)
        return torch.where(is_sound, means, torch.nan)

    def update(self, parts: Sequence[Batch], names: Collection[str]) -> Tensor:
        """One optimiser step on this process's parts of a batch.

        Returns the batch's mean of each of `LOSS_NAMES`, on the device. They are NaN if a loss or
        the gradient was not finite, and then the weights have not been updated.
        """
        # Dropout and pairs follow the step, so resuming is exact. A graph takes one seed for all.
        if self.placement.device.type == "cuda" and parts[0].seed is not None:
            seed_generators(parts[0].seed, self.placement.device)
            parts = [part._replace(seed=None) for part in parts]
        work = partial(self.run_update, list(parts), tuple(names))
        if self.compiler is None:
            return work()
        torch.compiler.cudagraph_mark_step_begin()  # type: ignore[no-untyped-call]
        with _timing_convolutions():
            return self.compiler.attempt(work)

    def _pairs_to_average(self) -> list[tuple[Tensor, Tensor]]:
        weights = zip(self.result.parameters(), self.model.parameters(), strict=True)
        buffers = zip(self.result.buffers(), self.model.buffers(), strict=True)
        pairs = [*(pair for pair in weights if pair[1].requires_grad), *buffers]
        return [pair for pair in pairs if pair[1].is_floating_point()]

    @torch.no_grad()
    def average(self, step: int) -> None:
        """Move the averaged weights and BatchNorm statistics towards the present ones."""
        if self.result is self.model:
            return
        # A network may replace its buffers, but not once its updates are replayed.
        if not (self._averaged_pairs and getattr(self.run_update, "recordings", None)):
            self._averaged_pairs = self._pairs_to_average()
        decay = min(self.config.average, step / (step + AVERAGE_WARM_UP))
        averaged, present = zip(*self._averaged_pairs, strict=True)
        torch._foreach_lerp_(averaged, present, 1 - decay)
