"""The losses that a batch's labels allow."""

from torch import Tensor

from fastsod.data.batches import Batch
from fastsod.models import Network
from fastsod.models.losses import normalised_l2_loss, saliency_loss, shrink_to
from fastsod.ops import depth_ranking_loss

LOSS_NAMES = ("saliency", "ranking", "depth_l2")


def batch_losses(model: Network, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
    """The total to minimise, and its terms. A term counts by the share of images that it covers."""
    if model.reads_depth:
        assert batch.mask is not None
        loss = saliency_loss(model(batch.image, batch.depth).saliency, batch.mask)
        return loss, {"saliency": loss}

    outputs = model(batch.image, saliency_count=0 if batch.mask is None else len(batch.mask))
    terms: dict[str, Tensor] = {}
    total = batch.image.new_zeros(())
    if batch.mask is not None:
        terms["saliency"] = saliency_loss(outputs.saliency, batch.mask)
        total = total + terms["saliency"] * len(batch.mask)
    if batch.depth is not None and batch.valid is not None:
        depths = [level[-len(batch.depth) :] for level in outputs.depth]
        target, valid = shrink_to(batch.depth, depths[0]), shrink_to(batch.valid, depths[0])
        terms["ranking"] = depth_ranking_loss(depths[0], target, valid=valid)
        terms["depth_l2"] = normalised_l2_loss(depths, batch.depth, batch.valid)
        total = total + (terms["ranking"] + terms["depth_l2"]) * len(batch.depth)
    return total / len(batch.image), terms
