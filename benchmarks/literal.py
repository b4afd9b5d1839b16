"""The papers' formulas written as printed: baselines for benchmarks, oracles for tests."""

import torch
from torch import Tensor
from torch.nn import functional as F


def wgi_as_printed(
    rgb: Tensor,
    depth: Tensor,
    residual: Tensor,
    conv_weight: Tensor,
    conv_bias: Tensor,
    gate_weight: Tensor,
    gate_bias: Tensor,
    mix_weight: Tensor,
    mix_bias: Tensor,
) -> Tensor:
    """Slice, treat each group by itself, concatenate and mix."""
    width = conv_weight.shape[1]
    parts = []
    for first in range(0, rgb.shape[1], width):
        group = slice(first, first + width)
        refined = F.conv2d(depth[:, group], conv_weight[group], conv_bias[group], padding=1)
        logits = F.conv2d(F.adaptive_avg_pool2d(refined, 1), gate_weight[group], gate_bias[group])
        parts += [rgb[:, group], refined * logits.softmax(dim=1)]
    return residual + F.conv2d(torch.cat(parts, dim=1), mix_weight, mix_bias)


def _padded(v: Tensor) -> Tensor:
    return F.pad(v, (0, spare)) if v.is_cuda and (spare := -v.shape[2] % 16) else v


def attention_by_sdpa(q: Tensor, k: Tensor, v: Tensor, scale: float = 1.0) -> Tensor:
    """With a head axis, and on a GPU a padded width: otherwise SDPA takes its quadratic path."""
    heads = (item[:, None] for item in (q, k, _padded(v)))
    return F.scaled_dot_product_attention(*heads, scale=scale)[:, 0, :, : v.shape[2]]


def attention_by_bmm(q: Tensor, k: Tensor, v: Tensor, scale: float = 1.0) -> Tensor:
    weights = torch.bmm(q if scale == 1 else q * scale, k.mT).softmax(dim=2)
    return torch.bmm(weights, _padded(v))[..., : v.shape[2]]


def ranking_batched(
    pred: Tensor, target: Tensor, pairs: Tensor | None = None, by_topk: bool = False
) -> Tensor:
    """Zhang et al.'s ranking loss over 3,000 drawn pairs an image, or over given (B, P, 2) ones."""
    pred, target = pred.flatten(1), target.flatten(1)
    if pairs is None:
        ends = torch.randint(pred.shape[1], (len(pred), 6000), device=pred.device)
    else:
        ends = pairs.mT.flatten(1)
    gap = torch.sub(*pred.gather(1, ends).chunk(2, dim=1)).flatten()
    a, b = target.gather(1, ends).chunk(2, dim=1)
    label = ((a > 1.02 * b).float() - (b > 1.02 * a).float()).flatten()
    losses = torch.where(label == 0, gap.square(), F.softplus(-label * gap))
    dropped = len(losses) // 4
    if by_topk:
        return losses.topk(len(losses) - dropped, sorted=False).values.mean()
    cut = losses.detach().kthvalue(dropped + 1).values
    return (losses * (losses >= cut)).sum() / (len(losses) - dropped)
