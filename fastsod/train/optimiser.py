"""The default optimiser: AdamW with rates scaled by layer, warmed up and then decayed to zero."""

import torch
from torch import Tensor

from fastsod.models import Network
from fastsod.nn import NonLocalBlock

WEIGHT_DECAY = 0.01
BETAS = (0.9, 0.99)
WARM_UP_SHARE = 0.05
# Adam moves every weight about equally far, so a unit's output moves in proportion to its number of
# inputs. Past this many, the rate falls to make up for that.
FULL_RATE_FAN_IN = 100
# Unscaled logits grow with the product of the query and key weights. At the common rate they reach
# the thousands early in a run, where the softmax is saturated.
QUERY_KEY_SHARE = 0.03


def _rate_shares(model: Network, pretrained: bool) -> dict[Tensor, float]:
    """Each parameter's share of the learning rate. Those that are not to learn are left out."""
    shares: dict[Tensor, float] = {
        parameter: min(1, FULL_RATE_FAN_IN / parameter[0].numel())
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


def create_optimiser(model: Network, rate: float, pretrained: bool) -> torch.optim.Optimizer:
    """AdamW over `model`, whose parameters that are not to learn it freezes."""
    shares = _rate_shares(model, pretrained)
    groups: dict[tuple[float, float], list[Tensor]] = {}
    for parameter in model.parameters():
        parameter.requires_grad_(parameter in shares)
        if parameter in shares:
            decay = WEIGHT_DECAY if parameter.ndim > 1 else 0.0
            groups.setdefault((rate * shares[parameter], decay), []).append(parameter)
    settings = [
        {"params": parameters, "peak_rate": peak, "weight_decay": decay}
        for (peak, decay), parameters in groups.items()
    ]
    return torch.optim.AdamW(settings, betas=BETAS, fused=True)


def schedule(optimiser: torch.optim.Optimizer, done: float) -> None:
    """Set the rates for a step whose middle lies a share `done` of the way through the run."""
    factor = min(done / WARM_UP_SHARE, max(0.0, 1 - done) / (1 - WARM_UP_SHARE))
    for group in optimiser.param_groups:
        group["lr"] = factor * group["peak_rate"]
