"""What networks and the trainer may assume of any encoder."""

from collections.abc import Sequence

from torch import Tensor, nn

MOST_LEVELS = 5
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_DEVIATION = (0.229, 0.224, 0.225)


class Encoder(nn.Module):
    """Reports its maps' widths and strides, and the colour statistics that it expects."""

    widths: Sequence[int]
    strides: Sequence[int]
    mean: Sequence[float] = IMAGENET_MEAN
    deviation: Sequence[float] = IMAGENET_DEVIATION
    stage_ends: Sequence[str]  # the last module of each of the backbone's stages, by name

    @property
    def backbone(self) -> nn.Module:
        """The part that pretrained weights fill. All else is new, and learns like a decoder."""
        return self.get_submodule("body")

    @property
    def fine_tuning_share(self) -> float:
        """Of the learning rate, for a pretrained backbone. Transformers tolerate less."""
        is_transformer = any(isinstance(layer, nn.LayerNorm) for layer in self.backbone.modules())
        return 0.01 if is_transformer else 0.03

    @property
    def top_width(self) -> int:
        return self.widths[-1]

    def top(self, deepest: Tensor) -> Tensor:
        """The map that DMSF-Net's context module reads."""
        return deepest

    def generic_parameters(self) -> list[nn.Parameter]:
        """Early, costly layers whose ImageNet weights need no fine-tuning."""
        return []

    def set_input_size(self, image_size: int, encoder_size: int | None) -> None:
        """Follow a change of those two settings."""

    def stages(self) -> list[list[nn.Module]]:
        """The backbone's modules by stage, from the input on. Any after the last end join it."""
        # timm's feature extractors write stages.0 as stages_0.
        ends = [f"{name.replace('.', '_')}_" for name in self.stage_ends]
        stages: list[list[nn.Module]] = [[] for _ in ends]
        index, was_in_end = 0, False
        for name, layer in self.backbone.named_modules():
            path = f"{name.replace('.', '_')}_"
            if was_in_end and not path.startswith(ends[index]):
                index = min(index + 1, len(ends) - 1)
            was_in_end = path.startswith(ends[index])
            stages[index].append(layer)
        return stages
