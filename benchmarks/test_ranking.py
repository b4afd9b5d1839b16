import pytest
import torch

from fastsod.ops import depth_ranking_loss


@pytest.mark.parametrize(("batch", "side", "holes"), [(10, 224, 0), (10, 224, 0.1), (64, 384, 0)])
def test_ranking(measure_autograd, device, batch, side, holes):
    pred, target, noise = torch.rand(3, batch, 1, side, side, device=device)
    valid = noise >= holes if holes else None
    generator = torch.Generator(device)

    def op(pred):
        return depth_ranking_loss(pred, target, valid=valid, generator=generator.manual_seed(0))

    case = f"Ranking loss, {batch}×{side}²" + (f", {holes:.0%} holes" if holes else "")
    measure_autograd(case, op, [[pred]], tolerance=1e-4)
