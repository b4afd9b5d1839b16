"""A user's loss, as a function, a module or its class."""

import torch
from torch import Tensor, nn

from fastsod.models.own import copy_of
from fastsod.support import user_code
from fastsod.support.errors import InputError


class OwnLoss:
    """Runs in fp32, so that losses which autocast refuses, such as `nn.BCELoss`, work too."""

    def __init__(self, source: object, device: torch.device) -> None:
        self.source = source
        with user_code.resolved(source) as found:
            self.function = found() if isinstance(found, type) else found
        if not callable(self.function):
            raise InputError(f"{source} must be a function of logits and a mask, or a module")
        if isinstance(self.function, nn.Module):
            self.function = copy_of(self.function).to(device).requires_grad_(False)

    def __call__(self, logits: Tensor, mask: Tensor) -> Tensor:
        with user_code.blaming(self.source), torch.autocast(mask.device.type, enabled=False):
            loss = self.function(logits.contiguous(), mask.contiguous())
        name = user_code.identity(self.source)
        if not (isinstance(loss, Tensor) and loss.numel() == 1):
            found = (
                f"shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else type(loss).__name__
            )
            raise InputError(f"the loss {name} must return a tensor of one number, not {found}")
        if logits.requires_grad and not loss.requires_grad:
            raise InputError(f"the loss {name} has no gradient, so nothing would learn from it")
        return loss.reshape(())
