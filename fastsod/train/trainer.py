"""A network as it learns: its gradients, its optimiser and its averaged weights."""

import math
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim.swa_utils import get_ema_multi_avg_fn

from fastsod.data.batches import Batch
from fastsod.graph import optimize
from fastsod.models import Network
from fastsod.models.own import copy_of
from fastsod.ops.placement import Placement
from fastsod.support.user_code import blaming, is_reference
from fastsod.train.config import TrainConfig
from fastsod.train.generators import seed_generators
from fastsod.train.objective import LOSS_NAMES, Objective
from fastsod.train.optimiser import create_optimiser
from fastsod.train.processes import Processes
from fastsod.train.shared_norm import SharedStatistics

AVERAGE_WARM_UP = 10  # steps: an early average would be mostly the random start


class NotFiniteError(ArithmeticError):
    """A loss or gradient that would ruin the weights, which have not been updated with it."""


class Trainer:
    def __init__(
        self, model: Network, config: TrainConfig, placement: Placement, processes: Processes
    ) -> None:
        self.config, self.placement, self.processes = config, placement, processes
        self.model = model.to(placement.device)
        self.result = copy_of(model) if config.average else model  # what is scored and saved
        self.own_source = config.model if is_reference(config.model) else None
        self.normalising: AbstractContextManager[Any] = nullcontext()
        if config.sync_batch_norm and processes.count > 1:
            if placement.device.type == "cuda":
                # Torch's own conversion drops the activations inside timm's norm layers.
                from timm.layers.norm_act import convert_sync_batchnorm

                convert_sync_batchnorm(model)  # type: ignore[no-untyped-call]
            else:
                self.normalising = SharedStatistics()
        self.optimiser = create_optimiser(model, config)
        self.scaler = torch.amp.GradScaler(
            placement.device.type, enabled=placement.precision == "fp16"
        )
        self.objective: nn.Module = Objective(optimize(model), config, placement.device)
        if processes.count > 1:
            self.objective = DistributedDataParallel(self.objective, find_unused_parameters=True)

    def _backward(self, batch: Batch, names: Collection[str], is_last: bool) -> Tensor:
        """Add one part's gradients. Returns each loss's sum, and the images that it covers."""
        # Dropout and pairs follow the step, so resuming is exact.
        seed_generators(batch.seed, self.placement.device)
        ddp = self.objective if isinstance(self.objective, DistributedDataParallel) else None
        with ddp.no_sync() if ddp and not is_last else nullcontext():
            with self.placement.autocast(), self.normalising, blaming(self.own_source):
                sums = self.objective(batch, names)
            # DDP divides by the number of processes.
            loss = sums.sum() * (self.processes.count / self.config.batch_size)
            self.scaler.scale(loss).backward()
        labels = (batch.mask if name == "saliency" else batch.depth for name in LOSS_NAMES)
        counts = torch.tensor([0.0 if label is None else len(label) for label in labels])
        return torch.stack([sums.detach(), counts.to(sums.device, non_blocking=True)])

    def update(self, parts: Sequence[Batch], names: Collection[str]) -> dict[str, float]:
        """One optimiser step on this process's parts of a batch. Returns the batch's losses."""
        self.optimiser.zero_grad()
        own = [self._backward(part, names, part is parts[-1]) for part in parts]
        sums, counts = self.processes.total(torch.stack(own).sum(dim=0))
        self.scaler.unscale_(self.optimiser)
        learning = [item for item in self.model.parameters() if item.grad is not None]
        norm = nn.utils.get_total_norm(
            [item.grad for item in learning if item.grad is not None], foreach=True
        )
        *means, norm_value = torch.cat([sums / counts.clamp_min(1), norm[None]]).tolist()
        # In fp16 an overflowing gradient is expected: the scaler skips it and lowers its scale.
        is_gradient_usable = math.isfinite(norm_value) or self.scaler.get_scale() > 1
        if not (is_gradient_usable and all(map(math.isfinite, means))):
            raise NotFiniteError
        if self.config.clip_norm:
            nn.utils.clip_grads_with_norm_(learning, self.config.clip_norm, norm, foreach=True)
        self.scaler.step(self.optimiser)
        self.scaler.update()
        return {name: mean for name, mean in zip(LOSS_NAMES, means, strict=True) if name in names}

    @torch.no_grad()
    def average(self, step: int) -> None:
        """Move the averaged weights and BatchNorm statistics towards the present ones."""
        if self.result is self.model:
            return
        pairs = [
            *(
                pair
                for pair in zip(self.result.parameters(), self.model.parameters(), strict=True)
                if pair[1].requires_grad
            ),
            *zip(self.result.buffers(), self.model.buffers(), strict=True),
        ]
        averaged, present = zip(
            *(pair for pair in pairs if pair[1].is_floating_point()), strict=True
        )
        decay = min(self.config.average, step / (step + AVERAGE_WARM_UP))
        get_ema_multi_avg_fn(decay)(averaged, present, None)  # type: ignore[no-untyped-call]
