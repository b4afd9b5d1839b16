"""Anybody's module as a `Network`."""

import inspect

from torch import Tensor, nn

from fastsod.models.network import ModelConfig, Network, Outputs
from fastsod.support.errors import InputError


def _takes_depth(module: nn.Module) -> bool:
    parameters = inspect.signature(module.forward).parameters.values()
    required = [
        item.name
        for item in parameters
        if item.default is item.empty and item.kind not in (item.VAR_POSITIONAL, item.VAR_KEYWORD)
    ]
    if len(required) > 2:
        raise InputError(
            f"{type(module).__name__}.forward must take an image, and perhaps a depth map, "
            f"but needs {', '.join(required)}"
        )
    return len(required) == 2


class AdaptedNetwork(Network):
    """For a module that takes RGB (B, 3, H, W) in [0, 1], and depth (B, 1, H, W) if its `forward`
    needs a second argument. It returns logits (B, 1, h, w), or a list of them, finest first."""

    resampling = "bilinear"

    def __init__(self, module: nn.Module, image_size: int) -> None:
        super().__init__(ModelConfig(type(module).__name__, "", image_size))
        self.module, self._takes_depth = module, _takes_depth(module)

    @property
    def reads_depth(self) -> bool:
        return self._takes_depth

    def forward(self, *inputs: Tensor) -> Outputs:
        result = self.module(*inputs)
        heads = list(result) if isinstance(result, list | tuple) else [result]
        finest = heads[0] if heads else result
        if not (isinstance(finest, Tensor) and finest.ndim == 4 and finest.shape[1] == 1):
            found = tuple(finest.shape) if isinstance(finest, Tensor) else type(finest).__name__
            raise InputError(
                f"{self.config.architecture} must return logits of shape (B, 1, h, w), or a list "
                f"of them, finest first; not {found}"
            )
        return Outputs(heads, [])
