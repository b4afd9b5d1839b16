"""What the trainer and the predictor may assume of any network."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

import torch
from torch import Tensor, nn

from fastsod.models.encoders import Encoder


@dataclass(frozen=True)
class ModelConfig:
    """Everything that decides a network's layers. Weight files store it whole."""

    architecture: Literal["dmsf", "wgi", "dmra"]
    backbone: str
    image_size: int
    context_width: int = 512  # DMSF-Net only, like the next
    decoder_widths: tuple[int, ...] = (64, 64, 128, 256, 512)  # finest level first


class Outputs(NamedTuple):
    """(B, 1, h, w) maps, finest first. In evaluation mode only the finest is computed."""

    saliency: list[Tensor]  # logits
    depth: list[Tensor]  # relative, near high; empty if the network does not estimate depth


class Network(nn.Module):
    """Maps RGB in [0, 1], and depth in [0, 1] with near high if it `reads_depth`, to `Outputs`."""

    reads_depth: ClassVar[bool]
    resampling: ClassVar[Literal["bilinear", "area"]]  # how pictures are brought to the input size

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config

    def encoders(self) -> Iterator[Encoder]:
        return (child for child in self.children() if isinstance(child, Encoder))

    def finish(self, initialise: Callable[[Tensor], object]) -> None:
        """Initialise the convolutions outside the encoders, and make all weights channels-last."""
        for child in self.children():
            if isinstance(child, Encoder):
                continue
            for layer in child.modules():
                if isinstance(layer, nn.Conv2d) and layer.bias is not None:
                    initialise(layer.weight)
                    nn.init.zeros_(layer.bias)
        self.to(memory_format=torch.channels_last)
