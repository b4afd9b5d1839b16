"""The losses that a batch's labels allow."""

from collections.abc import Collection
from typing import get_args

import torch
from torch import Tensor, nn

from fastsod.data.batches import Batch
from fastsod.models import Network
from fastsod.ops import depth_ranking_loss
from fastsod.train.config import LossName, TrainConfig
from fastsod.train.losses import normalised_l2_loss, saliency_loss, shrink_to

LOSS_NAMES: tuple[str, ...] = get_args(LossName)


class Objective(nn.Module):
    """A network with its losses, so that DDP can see which weights an update leaves alone."""

    def __init__(self, model: Network, config: TrainConfig) -> None:
        super().__init__()
        self.model, self.trim, self.iou_weight = model, config.ranking_trim, config.iou_weight

    def forward(self, batch: Batch, names: Collection[str]) -> Tensor:
        """Each of `LOSS_NAMES` summed over the images that it covers; zero if not in `names`."""
        mask_count = 0 if batch.mask is None else len(batch.mask)
        if self.model.reads_depth:
            outputs = self.model(batch.image, batch.depth)
        elif mask_count < len(batch.image):
            outputs = self.model(batch.image, saliency_count=mask_count)
        else:
            outputs = self.model(batch.image)
        sums = dict.fromkeys(LOSS_NAMES, batch.image.new_zeros(()))
        if "saliency" in names and batch.mask is not None:
            sums["saliency"] = (
                saliency_loss(outputs.saliency, batch.mask, self.iou_weight) * mask_count
            )
        if batch.depth is not None and batch.valid is not None:
            count = len(batch.depth)
            depths = [level[len(level) - count :] for level in outputs.depth]
            if "ranking" in names:
                target, valid = shrink_to(batch.depth, depths[0]), shrink_to(batch.valid, depths[0])
                loss = depth_ranking_loss(depths[0], target, valid=valid, trim=self.trim)
                sums["ranking"] = loss * count
            if "depth_l2" in names:
                sums["depth_l2"] = normalised_l2_loss(depths, batch.depth, batch.valid) * count
        return torch.stack(list(sums.values()))
