"""DMSF-Net: saliency and depth from RGB alone.

Zhang et al., 2021, "Deep RGB-D Saliency Detection Without Depth".
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from torch import Tensor, nn
from torch.nn import functional as F

from fastsod.models.backbones import create_encoder
from fastsod.models.encoders.loading import Pretrained
from fastsod.models.encoders.vgg import DilatedVGG16
from fastsod.models.network import ModelConfig, Network, Outputs
from fastsod.models.registry import register_family
from fastsod.nn import NonLocalBlock
from fastsod.nn.layers import Standardise, conv, conv_relu, join, resize
from fastsod.support.aliases import Record

DILATIONS_AT_STRIDE_8 = (3, 6, 12)
OWN_ENCODERS = {"vgg16": DilatedVGG16}  # by the name of the timm model that they start from


@dataclass(frozen=True)
class DMSFConfig(ModelConfig):
    context_width: int = 512
    decoder_widths: tuple[int, ...] = (64, 64, 128, 256, 512)  # finest level first
    depth_branch: bool = True
    dense_context: bool = True
    non_local: bool = True
    refines: bool = False  # whether each level of the saliency decoder ends in a 3×3 layer
    detail_width: int | None = None  # of a last level, at the input's own size

    @property
    def estimates_depth(self) -> bool:
        return self.depth_branch


_SIZES = {
    "dmsf-lite": DMSFConfig(
        "dmsf",
        "mobilenetv3_large_100.ra_in1k",
        image_size=224,
        context_width=96,
        decoder_widths=(16, 24, 32, 64, 96),
    ),
    "dmsf-sharp": DMSFConfig(
        "dmsf",
        "mobilenetv3_large_100.ra_in1k",
        image_size=288,
        context_width=96,
        decoder_widths=(16, 16, 32, 48, 96),
        refines=True,
        detail_width=8,
    ),
    "dmsf": DMSFConfig("dmsf", "vgg16.tv_in1k", image_size=224),
    "dmsf-vit": DMSFConfig(
        "dmsf",
        "vit_small_patch14_dinov2.lvd142m",
        image_size=336,
        context_width=144,
        decoder_widths=(16, 32, 64, 96, 144),
        refines=True,
        detail_width=16,
    ),
}
# Rows (d) to (a) of Zhang et al.'s Table II, by the ending of a model's name.
_ABLATIONS: dict[str, Record] = {
    "": {},
    "-no-nonlocal": {"non_local": False},
    "-depth": {"non_local": False, "dense_context": False},
    "-unet": {"non_local": False, "dense_context": False, "depth_branch": False},
}
PRESETS = {
    name + ending: replace(config, **changes)
    for name, config in _SIZES.items()
    for ending, changes in _ABLATIONS.items()
}


def _first_images(features: Tensor, count: int) -> Tensor:
    # With the channels last, so that the gradient has that layout too, and is quick to add.
    return features.movedim(1, -1)[:count].movedim(-1, 1)


class DenseContext(nn.Module):
    """Dilated branches, each reading all before it and, if guided, the depth branches so far."""

    def __init__(self, inputs: int, width: int, dilations: Sequence[int], guided: bool) -> None:
        super().__init__()
        self.stem = conv_relu(inputs, width)
        self.branches = nn.ModuleList()
        self.total_width = width
        for dilation in dilations:
            reduce = conv_relu(self.total_width * (2 if guided else 1), width)
            self.branches.append(nn.Sequential(reduce, conv_relu(width, width // 3, 3, dilation)))
            self.total_width += width // 3

    def forward(self, top: Tensor, guides: Sequence[Tensor] = ()) -> list[Tensor]:
        scales = [self.stem(top)]
        for branch in self.branches:
            scales.append(branch(join([*scales, *guides[: len(scales)]])))
        return scales


class DecoderLevel(nn.Module):
    """Merges a coarser decoder map with an encoder skip and, in the saliency branch, with depth."""

    def __init__(
        self, skip_width: int, coarse_width: int, width: int, config: DMSFConfig, of_saliency: bool
    ) -> None:
        super().__init__()
        self.skip_norm = nn.BatchNorm2d(skip_width)
        self.merge = conv_relu(skip_width + coarse_width, width)
        self.guide = conv_relu(2 * width, width) if of_saliency and config.depth_branch else None
        self.refine = conv_relu(width, width, 3) if of_saliency and config.refines else None
        # The paper aligns corners, which moves edges by up to half a cell.
        self.align_corners = not config.refines
        self.head = conv(width, 1)

    def forward(self, skip: Tensor, coarse: Tensor, depth: Tensor | None) -> Tensor:
        upsampled = resize(coarse, skip.shape[2:], self.align_corners)
        features: Tensor = self.merge(join([F.relu(self.skip_norm(skip), inplace=True), upsampled]))
        if self.guide is not None and depth is not None:
            features = self.guide(join([features, depth]))
        return features if self.refine is None else features + self.refine(features)


class DetailLevel(nn.Module):
    """Corrects the finest logits pixel by pixel, from the photo's own edges."""

    def __init__(self, coarse_width: int, width: int) -> None:
        super().__init__()
        self.edges = conv(3, width, 3)
        self.carry = conv(coarse_width, width)
        self.refine = conv(width, width, 3)
        self.head = conv(width, 1)

    def forward(self, image: Tensor, coarse: Tensor, logits: Tensor) -> Tensor:
        size = image.shape[2:]
        features = F.relu(self.edges(image) + resize(self.carry(coarse), size))
        correction: Tensor = self.head(F.relu(self.refine(features)))
        return resize(logits, size) + correction


class Decoder(nn.Module):
    """A level for each of the encoder's, stored finest first and run coarsest first."""

    def __init__(self, skip_widths: Sequence[int], config: DMSFConfig, of_saliency: bool) -> None:
        super().__init__()
        own_widths = config.decoder_widths[-len(skip_widths) :]  # Short pyramids lack fine levels.
        coarse_widths = (*own_widths[1:], config.context_width)
        widths = zip(skip_widths, coarse_widths, own_widths, strict=True)
        self.levels = nn.ModuleList(DecoderLevel(*level, config, of_saliency) for level in widths)

    def forward(
        self, skips: Sequence[Tensor], context: Tensor, guides: Sequence[Tensor] = ()
    ) -> list[Tensor]:
        maps = [context]
        for index in reversed(range(len(self.levels))):
            guide = guides[index] if guides else None
            maps.insert(0, self.levels[index](skips[index], maps[0], guide))
        return maps[:-1]

    def read_out(self, maps: Sequence[Tensor]) -> list[Tensor]:
        heads = [level.get_submodule("head") for level in self.levels]
        return [heads[index](maps[index]) for index in range(len(maps) if self.training else 1)]


@register_family(PRESETS)
class DMSFNet(Network):
    """A depth branch guides a saliency branch through dense multiscale fusion and the decoder."""

    config: DMSFConfig
    resampling = "bilinear"

    def __init__(self, config: DMSFConfig, pretrained_backbone: Pretrained) -> None:
        super().__init__(config)
        own = OWN_ENCODERS.get(config.backbone.partition(".")[0])
        self.encoder = (
            own(config.timm_backbone, pretrained_backbone)
            if own
            else create_encoder(config, pretrained_backbone)
        )
        self.standardise = Standardise(self.encoder.mean, self.encoder.deviation)

        width, top_width = config.context_width, self.encoder.top_width
        stride = self.encoder.strides[-1]
        dilations = [max(1, round(dilation * 8 / stride)) for dilation in DILATIONS_AT_STRIDE_8]
        if not config.dense_context:
            dilations = []
        if config.depth_branch:
            self.depth_context = DenseContext(top_width, width, dilations, guided=False)
        self.saliency_context = DenseContext(top_width, width, dilations, guided=True)
        dense_width = self.saliency_context.total_width
        attended_width = width // 3 if config.non_local else 0
        if config.non_local:
            self.non_local = NonLocalBlock(2 * dense_width, width, attended_width)
        if config.dense_context:
            self.depth_fusion = conv_relu(dense_width, width)
            self.saliency_fusion = conv_relu(2 * dense_width + attended_width, width)
        if config.depth_branch:
            self.depth_decoder = Decoder(self.encoder.widths, config, of_saliency=False)
        self.saliency_decoder = Decoder(self.encoder.widths, config, of_saliency=True)
        if config.detail_width is not None:
            finest_width = config.decoder_widths[-len(self.encoder.widths)]
            self.detail = DetailLevel(finest_width, config.detail_width)
        self.finish(nn.init.xavier_uniform_)

    def depth_parameters(self) -> list[nn.Parameter]:
        return [value for name, value in self.named_parameters() if name.startswith("depth_")]

    def _depth_context(self, scales: list[Tensor]) -> Tensor:
        return self.depth_fusion(join(scales)) if self.config.dense_context else scales[0]

    def _saliency_context(self, scales: list[Tensor], depth_scales: list[Tensor]) -> Tensor:
        if not self.config.dense_context:
            return scales[0]
        if self.config.non_local:
            scales = [*scales, self.non_local(join([*scales, *depth_scales]))]
        fused: Tensor = self.saliency_fusion(join([*scales, *depth_scales]))
        return fused

    def forward(self, image: Tensor, saliency_count: int | None = None) -> Outputs:
        """Estimate depth for all of `image` (B, 3, H, W), and saliency for its first rows.

        `saliency_count` spares the saliency branch the images that have no mask to learn from.
        """
        skips = self.encoder(image := self.standardise(image))
        top = self.encoder.top(skips[-1])
        depth_scales, depth_maps, depth = [], [], []
        if self.config.depth_branch:
            depth_scales = self.depth_context(top)
            depth_maps = self.depth_decoder(skips, self._depth_context(depth_scales))
            depth = self.depth_decoder.read_out(depth_maps)
        if saliency_count == 0:
            return Outputs([], depth)
        if saliency_count is not None:
            image, top = (_first_images(features, saliency_count) for features in (image, top))
            skips, depth_scales, depth_maps = (
                [_first_images(features, saliency_count) for features in group]
                for group in (skips, depth_scales, depth_maps)
            )

        context = self._saliency_context(self.saliency_context(top, depth_scales), depth_scales)
        saliency_maps = self.saliency_decoder(skips, context, depth_maps)
        logits = self.saliency_decoder.read_out(saliency_maps)
        if self.config.detail_width is not None:
            logits[0] = self.detail(image, saliency_maps[0], logits[0])
        return Outputs(logits, depth)
