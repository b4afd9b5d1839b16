"""BatchNorm over all processes' images, with no wait for a GPU and no change to the network.

Torch's SyncBatchNorm does not run on a CPU, and converting to it drops what subclasses add.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, distributed
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from fastsod.ops.layers.activation import IDENTITY, Slope, activate
from fastsod.ops.layers.batch_norm import batch_norm_act


class _Total(torch.autograd.Function):
    """The sum over processes. Every process's loss depends on it, so gradients are summed too."""

    @staticmethod
    def forward(_: Any, values: Tensor) -> Tensor:
        distributed.all_reduce(total := values.contiguous().clone())
        return total

    @staticmethod
    def backward(_: Any, grad: Tensor) -> Tensor:
        return _Total.forward(None, grad)


def _batch_norm(
    maps: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    if not training:
        return F.batch_norm(maps, running_mean, running_var, weight, bias, False, momentum, eps)
    exact = maps.to(torch.promote_types(maps.dtype, torch.float32)).movedim(1, -1)
    variance, mean = torch.var_mean(exact.flatten(0, -2), dim=0, correction=0)
    # In float64, where the variance survives being taken from the mean square.
    mean, own_count = mean.double(), exact.numel() // len(mean)
    moments = own_count * torch.stack([torch.ones_like(mean), mean, variance + mean**2])
    count, total, squares = _Total.apply(moments)
    mean = total / count
    variance = squares / count - mean**2
    if running_mean is not None and running_var is not None:
        with torch.no_grad():
            running_mean.lerp_(mean.to(running_mean), momentum)
            running_var.lerp_((variance * count / (count - 1)).to(running_var), momentum)
    scale = (variance + eps).rsqrt() * (1 if weight is None else weight)
    normalised: Tensor = (exact - mean.to(exact)) * scale.to(exact) + (0 if bias is None else bias)
    return normalised.movedim(-1, 1).to(maps.dtype)


def _batch_norm_act(
    features: Tensor,
    *arguments: Any,
    activation: str = IDENTITY,
    slope: Slope = None,
    residual: Tensor | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    return activate(_batch_norm(features, *arguments, **options), activation, slope, residual), None


class SharedStatistics(TorchFunctionMode):
    """Inside it, every BatchNorm is synchronised, those inside timm's fused layers included."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is batch_norm_act:
            return _batch_norm_act(*args, **(kwargs or {}))
        return (_batch_norm if func is F.batch_norm else func)(*args, **(kwargs or {}))
