"""The sampled-pair depth ranking loss in plain, batched PyTorch."""

import torch
from torch import Tensor
from torch.nn import functional as F

# SplitMix64's increment and multipliers, as signed integers.
_INCREMENT = 0x9E3779B97F4A7C15 - 2**64
_MULTIPLIERS = (0xBF58476D1CE4E5B9 - 2**64, 0x94D049BB133111EB - 2**64)


def _shift_right(bits: Tensor, places: int) -> Tensor:
    """A logical shift: int64's own would copy the sign bit."""
    return (bits >> places) & ((1 << (64 - places)) - 1)


def sample_pairs(seed: Tensor, valid: Tensor, num_pairs: int) -> Tensor:
    """The (B, P, 2) offsets that every backend draws from `seed` among `valid` (B, H·W) pixels."""
    batch = valid.shape[0]
    bits = seed + torch.arange(1, batch * num_pairs + 1, device=seed.device) * _INCREMENT
    bits = (bits ^ _shift_right(bits, 30)) * _MULTIPLIERS[0]
    bits = (bits ^ _shift_right(bits, 27)) * _MULTIPLIERS[1]
    bits = bits ^ _shift_right(bits, 31)
    halves = torch.stack([_shift_right(bits, 32), bits & 0xFFFFFFFF], dim=-1)
    halves = halves.view(batch, 2 * num_pairs)
    if valid.stride(1) == 0:  # One broadcast value: every pixel is alike, so ranks are offsets.
        return (halves * valid.shape[1] >> 32).view(batch, num_pairs, 2)
    valid_so_far = valid.cumsum(dim=1)
    ranks = halves * valid_so_far[:, -1:] >> 32
    offsets = torch.searchsorted(valid_so_far, ranks, right=True)
    return offsets.clamp_max(valid.shape[1] - 1).view(batch, num_pairs, 2)


def _cut_weights(losses: Tensor, ranked: Tensor, drop: float) -> Tensor:
    """0 for the lowest `drop` of the ranked losses, an equal share for ties at the cut, else 1."""
    dropped = (ranked.sum().double() * drop).long()
    ordered = torch.where(ranked, losses, torch.inf).sort().values
    cut = ordered.gather(0, dropped.view(1))
    below, tied = ranked & (losses < cut), ranked & (losses == cut)
    share = (below.sum() + tied.sum() - dropped).to(losses.dtype) / tied.sum().clamp_min(1)
    return torch.where(tied, share, (~below).to(losses.dtype))


def depth_ranking_loss(
    pred: Tensor,
    target: Tensor,
    valid: Tensor | None,
    pairs: Tensor | None,
    seed: Tensor | None,
    num_pairs: int,
    delta: float,
    drop: float,
    trim_equal: bool,
) -> Tensor:
    """The loss over `pairs`, or over pairs drawn from `seed`. Maps are (B, 1, H, W)."""
    pred, target = pred.flatten(1), target.flatten(1)
    if valid is None:
        valid = torch.ones((), dtype=torch.bool, device=pred.device).expand(pred.shape)
    valid = valid.flatten(1)
    if pairs is None:
        assert seed is not None
        pairs = sample_pairs(seed, valid, num_pairs)
    if pairs.numel() == 0:
        return pred[:0].sum()

    def ends(image: Tensor) -> tuple[Tensor, ...]:
        return image.gather(1, pairs.flatten(1)).view(-1, 2).unbind(dim=1)

    live = torch.logical_and(*ends(valid))
    gap = torch.where(live, torch.sub(*ends(pred)), 0)
    # In float64, so that a ratio of exactly 1 + delta gets the same label at every precision.
    depth_a, depth_b = (torch.where(live, depth, 0).double() for depth in ends(target))
    a_nearer, b_nearer = depth_a > (1 + delta) * depth_b, depth_b > (1 + delta) * depth_a
    label = torch.where(a_nearer, 1.0, torch.where(b_nearer, -1.0, 0.0)).to(gap.dtype)
    gap = gap * torch.where(depth_a.isnan() | depth_b.isnan(), torch.nan, 1.0)
    losses = torch.where(label == 0, gap.square(), -F.logsigmoid(label * gap))

    ranked = live if trim_equal else live & (label != 0)
    weights = _cut_weights(losses.detach(), ranked, drop) * live
    return (weights * losses).sum() / weights.sum().clamp_min(1)
