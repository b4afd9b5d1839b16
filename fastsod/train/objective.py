"""The losses that a batch's labels allow."""

from collections.abc import Collection, Sequence
from typing import get_args

import torch
from torch import Tensor, nn

from fastsod.data.batches import Batch
from fastsod.graph.compiler import Compiler
from fastsod.models import Network, Outputs
from fastsod.ops import depth_ranking_loss
from fastsod.train.config import BUILT_IN_LOSSES, LossName, TrainConfig
from fastsod.train.losses import (
    at_mask_size,
    normalised_l2_loss,
    saliency_loss,
    shrink_to,
    structure_loss,
)
from fastsod.train.own_loss import OwnLoss

LOSS_NAMES: tuple[str, ...] = get_args(LossName)


class Objective(nn.Module):
    """A network with its losses, so that DDP can see which weights an update leaves alone."""

    def __init__(
        self, model: Network, config: TrainConfig, device: torch.device, compiler: Compiler | None
    ) -> None:
        super().__init__()
        self.model, self.trim, self.iou_weight = model, config.ranking_trim, config.iou_weight
        self.built_in = [name for name in BUILT_IN_LOSSES if name in config.saliency_loss]
        self.own_losses = [OwnLoss(source, device) for source in config.own_losses]
        self.losses = (
            self._losses if not compiler or self.own_losses else compiler.compile(self._losses)
        )

    def _on_masks(self, logits: Sequence[Tensor], mask: Tensor) -> Tensor:
        losses = [at_mask_size(loss, logits, mask) for loss in self.own_losses]
        if "structure" in self.built_in:
            losses.append(structure_loss(logits, mask))
        if "bce" in self.built_in or self.iou_weight:
            losses.append(saliency_loss(logits, mask, self.iou_weight, "bce" in self.built_in))
        return sum(losses[1:], losses[0])

    def forward(self, batch: Batch, names: Collection[str]) -> Tensor:
        """Each of `LOSS_NAMES` summed over the images that it covers; zero if not in `names`."""
        mask_count = 0 if batch.mask is None else len(batch.mask)
        if self.model.reads_depth:
            outputs = self.model(batch.image, batch.depth)
        elif mask_count < len(batch.image):
            outputs = self.model(batch.image, saliency_count=mask_count)
        else:
            outputs = self.model(batch.image)
        sums: Tensor = self.losses(outputs, batch, names)
        return sums

    def _losses(self, outputs: Outputs, batch: Batch, names: Collection[str]) -> Tensor:
        sums = dict.fromkeys(LOSS_NAMES, batch.image.new_zeros(()))
        if "saliency" in names and batch.mask is not None:
            sums["saliency"] = self._on_masks(outputs.saliency, batch.mask) * len(batch.mask)
        if outputs.depth and batch.depth is not None and batch.valid is not None:
            count = len(batch.depth)
            depths = [level[len(level) - count :] for level in outputs.depth]
            if "ranking" in names:
                target, valid = shrink_to(batch.depth, depths[0]), shrink_to(batch.valid, depths[0])
                loss = depth_ranking_loss(depths[0], target, valid=valid, trim=self.trim)
                sums["ranking"] = loss * count
            if "depth_l2" in names:
                sums["depth_l2"] = normalised_l2_loss(depths, batch.depth, batch.valid) * count
        return torch.stack(list(sums.values()))
