"""What the trainer and the predictor may assume of any network."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

import torch
from torch import Tensor, nn

from fastsod.data.provenance import Provenance
from fastsod.models.encoders import Encoder


@dataclass(frozen=True)
class ModelConfig:
    """Everything that decides a network's layers. Weight files store it whole.

    A family adds its own settings in a subclass. A setting added later needs a default that
    describes the earlier networks, so that stored weights still open.
    """

    architecture: str
    backbone: str
    image_size: int
    encoder_size: int | None = None  # for a backbone that cannot take `image_size`

    @property
    def reads_depth(self) -> bool:
        """Whether the network takes a depth map beside the image."""
        return False

    @property
    def estimates_depth(self) -> bool:
        """Whether it returns depth beside saliency. It then also takes a `saliency_count`."""
        return False


class Outputs(NamedTuple):
    """(B, 1, h, w) maps, finest first. In evaluation mode only the finest is computed."""

    saliency: list[Tensor]  # logits
    depth: list[Tensor]  # relative, near high; empty if the network does not estimate depth


class Network(nn.Module):
    """Maps RGB in [0, 1], and depth in [0, 1] with near high if it `reads_depth`, to `Outputs`."""

    resampling: ClassVar[Literal["bilinear", "area"]]  # how pictures are brought to the input size

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.untrained_outputs: set[str] = set()  # fields of `Outputs` that a run had no labels for
        self.provenance = Provenance()

    @property
    def reads_depth(self) -> bool:
        return self.config.reads_depth

    def depth_parameters(self) -> list[nn.Parameter]:
        """Those of the branch that estimates depth, which a recipe may give a rate of its own."""
        return []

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
        for parameter in self.parameters():
            if parameter.ndim == 4:
                parameter.data = parameter.data.to(memory_format=torch.channels_last)
