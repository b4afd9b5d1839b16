"""What the trainer and the predictor may assume of any network."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, NamedTuple, Self

import torch
from torch import Tensor, nn

from fastsod.data.provenance import Provenance
from fastsod.models.encoders.base import Encoder
from fastsod.models.encoders.loading import Backbone
from fastsod.models.encoders.pyramid import size_taken
from fastsod.models.encoders.vit import is_plain
from fastsod.support.aliases import Record
from fastsod.support.errors import InputError

SMALLEST_IMAGE_SIZE = 64  # leaves BatchNorm a 2×2 map at stride 32
LARGEST_IMAGE_SIZE = 2048
# The presets' own backbones, which saves importing timm to try them. "" is a user's network's.
TAKING_ANY_SIZE = ("", "mobilenetv3_large_100", "vgg16", "vgg19_bn")


def check_image_size(image_size: int) -> None:
    if not (
        isinstance(image_size, int) and SMALLEST_IMAGE_SIZE <= image_size <= LARGEST_IMAGE_SIZE
    ):
        raise InputError(
            f"the image size must be {SMALLEST_IMAGE_SIZE} to {LARGEST_IMAGE_SIZE}, "
            f"not {image_size}"
        )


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
    backbone_options: str = ""  # JSON: the arguments that a backbone's publisher changed
    adapter_rank: int | None = None  # of the low-rank adapters in the encoders, if they have any
    unadapted_stages: int | None = None  # how many of the first stages have none

    @property
    def title(self) -> str:
        """What messages call the network."""
        return self.architecture

    @property
    def timm_backbone(self) -> Backbone:
        return Backbone(self.backbone, self.backbone_options)

    def at_size(self, image_size: int) -> Self:
        """The same network for another input size."""
        check_image_size(image_size)
        taken, backbone = image_size, self.timm_backbone
        if not (backbone.name.partition(".")[0] in TAKING_ANY_SIZE or is_plain(backbone)):
            taken = size_taken(backbone, image_size)
        encoder_size = None if taken == image_size else taken
        return replace(self, image_size=image_size, encoder_size=encoder_size)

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
        self.recipe: Record = {}  # the settings of its last training that fine-tuning takes over

    @property
    def stored(self) -> nn.Module:
        """The module whose state dict a weight file holds."""
        return self

    def set_image_size(self, image_size: int) -> None:
        """Change the side that pictures are resized to. A ViT resamples its position embedding."""
        if image_size != self.config.image_size:
            config = self.config.at_size(image_size)
            for encoder in self.encoders():
                encoder.set_input_size(image_size, config.encoder_size)
            self.config = config

    def input_shapes(self, count: int) -> list[tuple[int, int, int, int]]:
        side = self.config.image_size
        return [(count, channels, side, side) for channels in (3, 1)[: 1 + self.reads_depth]]

    def example_inputs(self, count: int) -> list[Tensor]:
        return [torch.full(shape, 0.5) for shape in self.input_shapes(count)]

    @property
    def reads_depth(self) -> bool:
        return self.config.reads_depth

    def depth_parameters(self) -> list[nn.Parameter]:
        """Those of the branch that estimates depth, which a recipe may give a rate of its own."""
        return []

    def prepare_for_blank_depth(self) -> None:
        """Called on a new network that will be trained with depth dropout."""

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
