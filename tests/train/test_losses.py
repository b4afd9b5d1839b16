import math

import pytest
import torch
from torch.nn import functional as F

from fastsod.train.losses import normalised_l2_loss, saliency_loss, structure_loss


def test_levels_are_weighted_as_in_the_paper():
    logits = [
        torch.full((2, 1, side, side), float(level)) for level, side in enumerate((8, 4, 2, 1, 1))
    ]
    weights = (1, 0.8, 0.8, 0.5, 0.5)
    expected = sum(w * math.log1p(math.exp(-level)) for level, w in enumerate(weights))
    assert saliency_loss(logits, torch.ones(2, 1, 8, 8)).item() == pytest.approx(expected)


def test_depth_loss_ignores_each_images_scale_and_shift_but_not_its_sign():
    target = torch.rand(2, 1, 8, 8)
    valid = torch.ones_like(target, dtype=torch.bool)
    rescaled = target * torch.tensor([3.0, 50]).view(2, 1, 1, 1) - 7
    assert normalised_l2_loss([rescaled], target, valid) < 1e-8
    assert normalised_l2_loss([-rescaled], target, valid).item() == pytest.approx(4, rel=1e-4)


def test_depth_loss_skips_holes():
    pred, target = torch.rand(2, 2, 1, 8, 8)
    valid = torch.ones_like(target, dtype=torch.bool)
    expected = normalised_l2_loss([pred[:1, :, :5]], target[:1, :, :5], valid[:1, :, :5])
    valid[0, :, 5:] = valid[1] = False
    loss = normalised_l2_loss([pred.requires_grad_()], target.where(valid, torch.nan), valid)
    loss.backward()
    torch.testing.assert_close(loss, expected)
    assert pred.grad[~valid].eq(0).all()


def test_the_iou_term_is_each_images_own():
    mask = torch.stack([torch.ones(1, 2, 2), torch.zeros(1, 2, 2)])
    logits = [torch.zeros(2, 1, 2, 2)]
    added = saliency_loss(logits, mask, iou_weight=2) - saliency_loss(logits, mask)
    torch.testing.assert_close(added, torch.tensor((1 - 3 / 5) + (1 - 1 / 3)))


def test_the_structure_loss_is_f3nets():
    logits, mask = torch.randn(3, 1, 40, 50).double(), (torch.rand(3, 1, 40, 50) > 0.7).double()
    weights = 1 + 5 * (F.avg_pool2d(mask, 31, 1, 15) - mask).abs()
    entropy = F.binary_cross_entropy_with_logits(logits, mask, reduction="none")
    both, total = (
        (weights * part).sum((2, 3)) for part in (logits.sigmoid() * mask, logits.sigmoid() + mask)
    )
    each = (
        (weights * entropy).sum((2, 3)) / weights.sum((2, 3)) + 1 - (both + 1) / (total - both + 1)
    )
    torch.testing.assert_close(structure_loss([logits], mask), each.mean())
