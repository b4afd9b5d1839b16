"""What the trainer and the predictor may assume of any network."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

import torch
from torch import Tensor, nn

from fastsod.models.encoders import Encoder
from fastsod.models.provenance import Provenance


@dataclass(frozen=True)
class ModelConfig:
    """Everything that decides a network's layers. Weight files store it whole."""

    architecture: Literal["dmsf", "wgi", "dmra"]
    backbone: str
    image_size: int
    encoder_size: int | None = None  # for a backbone that cannot take `image_size`
    # DMSF-Net only
    context_width: int = 512
    decoder_widths: tuple[int, ...] = (64, 64, 128, 256, 512)  # finest level first
    depth_branch: bool = True
    dense_context: bool = True
    non_local: bool = True
    # WGI-Net and DMRA only
    fusion_width: int = 64  # of everything after the levels are summed
    widest_level: int | None = None  # Wider features are first projected to this.
    late_wgi: bool = False  # WGI joins each level's result, not its first sum
    align_corners: bool = False
    per_image_statistics: bool = False  # in BatchNorm, when predicting

    @property
    def reads_depth(self) -> bool:
        return self.architecture != "dmsf"

    @property
    def estimates_depth(self) -> bool:
        return self.architecture == "dmsf" and self.depth_branch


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
