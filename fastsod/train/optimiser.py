"""The optimisers and their schedules: the papers' SGD, or AdamW with rates scaled by layer."""

import math

import torch
from torch import Tensor

from fastsod.models import Network
from fastsod.models.adapters import adapter_parameters
from fastsod.nn import NonLocalBlock
from fastsod.support.errors import InputError
from fastsod.train.config import TrainConfig

SECOND_MOMENT_DECAY = 0.99
RATE_DROP = 0.1
# Adam moves every weight about equally far, so a unit's output moves in proportion to its number of
# inputs. Past this many, the rate falls to make up for that.
FULL_RATE_FAN_IN = 100
# Unscaled logits grow with the product of the query and key weights. At the common rate they reach
# the thousands early in a run, where the softmax is saturated.
QUERY_KEY_SHARE = 0.03
ADAPTER_SHARE = 0.1


def _adam_shares(model: Network, pretrained: bool) -> dict[Tensor, float]:
    """Each parameter's share of AdamW's rate."""
    shares: dict[Tensor, float] = {
        parameter: min(1, FULL_RATE_FAN_IN / max(1, parameter.shape[1:].numel()))
        for parameter in model.parameters()
    }
    for block in model.modules():
        if isinstance(block, NonLocalBlock):
            for parameter in (*block.query.parameters(), *block.key.parameters()):
                shares[parameter] *= QUERY_KEY_SHARE
    for encoder in model.encoders() if pretrained else ():
        shares |= dict.fromkeys(encoder.backbone.parameters(), encoder.fine_tuning_share)
        shares |= dict.fromkeys(encoder.generic_parameters(), 0)
    return shares | dict.fromkeys(adapter_parameters(model), ADAPTER_SHARE)


def _encoder_shares(model: Network, config: TrainConfig) -> dict[Tensor, float]:
    """What the settings ask for the backbones, whatever the optimiser."""
    encoders = list(model.encoders())
    if not encoders and (config.frozen_stages or config.layer_decay != 1):
        raise InputError(
            f"{config.model_title} has no encoder to freeze or slow down; name that part of it "
            "`encoder` or `backbone`"
        )
    shares: dict[Tensor, float] = {}
    adapters = set(adapter_parameters(model))
    for encoder in encoders:
        if config.frozen_stages > len(stages := encoder.stages()):
            raise InputError(
                f"the encoder has {len(stages)} stages, so {config.frozen_stages} cannot be frozen"
            )
        for index, stage in enumerate(stages):
            share = config.encoder_share * config.layer_decay ** (len(stages) - 1 - index)
            for parameter in (item for layer in stage for item in layer.parameters(recurse=False)):
                learns = index >= config.frozen_stages and (parameter in adapters or not adapters)
                shares[parameter] = share if learns else 0
    return shares


def freeze_statistics(model: Network, config: TrainConfig, image_count: int) -> None:
    """Put into evaluation mode the BatchNorm layers that are to keep their statistics."""
    layers = [
        layer
        for encoder in model.encoders()
        for stage in encoder.stages()[: config.frozen_stages]
        for layer in stage
    ]
    for layer in model.modules() if image_count < config.freeze_statistics_below else layers:
        if getattr(layer, "running_mean", None) is not None:
            layer.training = False


def create_optimiser(model: Network, config: TrainConfig) -> torch.optim.Optimizer:
    """An optimiser over `model`, whose parameters that are not to learn it freezes."""
    is_adam = config.optimiser == "adamw"
    shares = _adam_shares(model, bool(config.pretrained)) if is_adam else {}
    branch_shares: dict[Tensor, float] = dict.fromkeys(model.depth_parameters(), config.depth_share)
    branch_shares |= _encoder_shares(model, config)
    groups: dict[tuple[float, float], list[Tensor]] = {}
    for parameter in model.parameters():
        share = shares.get(parameter, 1) * branch_shares.get(parameter, 1)
        if parameter.requires_grad_(parameter.requires_grad and share > 0).requires_grad:
            decay = 0.0 if is_adam and parameter.ndim <= 1 else config.weight_decay
            groups.setdefault((config.learning_rate * share, decay), []).append(parameter)
    if not groups:
        raise InputError(f"{config.model_title} has no parameter that is free to learn")
    # On a GPU the rates are tensors, since a CUDA graph would keep the number that it first saw.
    device = next(model.parameters()).device
    on_gpu = device.type == "cuda"
    settings = [
        {
            "params": parameters,
            "lr": torch.zeros((), device=device) if on_gpu else 0.0,
            "peak_rate": peak,
            "weight_decay": decay,
        }
        for (peak, decay), parameters in groups.items()
    ]
    if is_adam:
        betas = (config.momentum, SECOND_MOMENT_DECAY)
        return torch.optim.AdamW(settings, betas=betas, fused=True, capturable=on_gpu)
    return torch.optim.SGD(settings, momentum=config.momentum, fused=True)


def step_unless(
    is_bad: Tensor, optimiser: torch.optim.Optimizer, scaler: torch.amp.GradScaler
) -> None:
    """Update the weights, or leave them and the optimiser's state alone, as the device decides."""
    for group in optimiser.param_groups if isinstance(optimiser, torch.optim.SGD) else ():
        # Fused SGD cannot itself start some weights' momentum later than others'.
        for item in group["params"]:
            if item.grad is not None and group["momentum"] and not optimiser.state[item]:
                optimiser.state[item]["momentum_buffer"] = torch.zeros_like(item)
    # Fused optimisers read this. An enabled scaler sets it anew, from the gradients.
    optimiser.found_inf = is_bad.float()  # type: ignore[attr-defined]
    scaler.step(optimiser)
    scaler.update()


def schedule(optimiser: torch.optim.Optimizer, config: TrainConfig, done: float) -> float:
    """Set the rates for a step whose middle lies a share `done` of the way through the run.

    Returns the rate of a layer with a full share.
    """
    left = max(0.0, 1 - done) / (1 - config.warm_up)  # of the fall, from 1 to 0
    if config.schedule == "steps":
        factor = RATE_DROP ** sum(done > drop for drop in config.rate_drops)
    elif done < config.warm_up:
        factor = done / config.warm_up
    elif config.schedule == "cosine":
        factor = (1 - math.cos(math.pi * left)) / 2
    else:
        factor = left ** (config.poly_power if config.schedule == "polynomial" else 1)
    for group in optimiser.param_groups:
        if isinstance(group["lr"], Tensor):
            group["lr"].fill_(factor * group["peak_rate"])
        else:
            group["lr"] = factor * group["peak_rate"]
    return factor * config.learning_rate
