"""The optimisers and their schedules: the papers' SGD, or AdamW with rates scaled by layer."""

import torch
from torch import Tensor

from fastsod.models import Network
from fastsod.nn import NonLocalBlock
from fastsod.train.config import TrainConfig

SECOND_MOMENT_DECAY = 0.99
RATE_DROP = 0.1
WARM_UP_SHARE = 0.05
# Adam moves every weight about equally far, so a unit's output moves in proportion to its number of
# inputs. Past this many, the rate falls to make up for that.
FULL_RATE_FAN_IN = 100
# Unscaled logits grow with the product of the query and key weights. At the common rate they reach
# the thousands early in a run, where the softmax is saturated.
QUERY_KEY_SHARE = 0.03


def _adam_shares(model: Network, pretrained: bool) -> dict[Tensor, float]:
    """Each parameter's share of AdamW's rate. Those that are not to learn are left out."""
    shares: dict[Tensor, float] = {
        parameter: min(1, FULL_RATE_FAN_IN / max(1, parameter.shape[1:].numel()))
        for parameter in model.parameters()
    }
    for block in model.modules():
        if isinstance(block, NonLocalBlock):
            for parameter in (*block.query.parameters(), *block.key.parameters()):
                shares[parameter] *= QUERY_KEY_SHARE
    for encoder in model.encoders() if pretrained else ():
        shares |= dict.fromkeys(encoder.parameters(), encoder.fine_tuning_share)
        for parameter in encoder.generic_parameters():
            del shares[parameter]
    return shares


def create_optimiser(model: Network, config: TrainConfig) -> torch.optim.Optimizer:
    """An optimiser over `model`, whose parameters that are not to learn it freezes."""
    is_adam = config.optimiser == "adamw"
    shares: dict[Tensor, float] = dict.fromkeys(model.parameters(), 1.0)
    if is_adam:
        shares = _adam_shares(model, bool(config.pretrained))
    branch_shares: dict[Tensor, float] = dict.fromkeys(model.depth_parameters(), config.depth_share)
    for encoder in model.encoders():
        branch_shares |= dict.fromkeys(encoder.parameters(), config.encoder_share)
    groups: dict[tuple[float, float], list[Tensor]] = {}
    for parameter in model.parameters():
        share = shares.get(parameter, 0) * branch_shares.get(parameter, 1)
        if parameter.requires_grad_(share > 0).requires_grad:
            decay = 0.0 if is_adam and parameter.ndim <= 1 else config.weight_decay
            groups.setdefault((config.learning_rate * share, decay), []).append(parameter)
    settings = [
        {"params": parameters, "peak_rate": peak, "weight_decay": decay}
        for (peak, decay), parameters in groups.items()
    ]
    if is_adam:
        return torch.optim.AdamW(settings, betas=(config.momentum, SECOND_MOMENT_DECAY), fused=True)
    # Fused SGD cannot start some weights' momentum later than others', as alternating does.
    return torch.optim.SGD(settings, momentum=config.momentum, foreach=True)


def schedule(optimiser: torch.optim.Optimizer, config: TrainConfig, done: float) -> float:
    """Set the rates for a step whose middle lies a share `done` of the way through the run.

    Returns the rate of a layer with a full share.
    """
    if config.schedule == "linear":
        factor = min(done / WARM_UP_SHARE, max(0.0, 1 - done) / (1 - WARM_UP_SHARE))
    else:
        factor = RATE_DROP ** sum(done > drop for drop in config.rate_drops)
    for group in optimiser.param_groups:
        group["lr"] = factor * group["peak_rate"]
    return factor * config.learning_rate
