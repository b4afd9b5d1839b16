"""New networks, with their encoders' weights from wherever the user has them."""

from pathlib import Path

from fastsod.models.encoders.loading import HUB, Backbone, Pretrained, is_published
from fastsod.models.network import ModelConfig, Network
from fastsod.models.presets import build_model, preset_config
from fastsod.models.weights import is_ours, load_model, read_config
from fastsod.nn.low_rank import LowRankLinear
from fastsod.support.errors import InputError
from fastsod.support.weight_paths import file_digest


def new_config(
    name: str, backbone: str | None, image_size: int | None, backbone_weights: str | None
) -> ModelConfig:
    """A preset's config. Without a `backbone`, weights that know their own decide it."""
    if backbone is None and backbone_weights is not None:
        if is_published(backbone_weights):
            return preset_config(name, backbone_weights, image_size)
        if is_ours(backbone_weights):
            return preset_config(name, _stored_backbone(backbone_weights), image_size)
    return preset_config(name, backbone, image_size)


def _stored_backbone(path: str) -> Backbone:
    if not (stored := read_config(path)).backbone:
        raise InputError(f"{path} holds {stored.title}, whose encoder only that network can use")
    return stored.timm_backbone


def _copy_encoder(path: str, model: Network) -> None:
    """Start each of `model`'s encoders from the first of another network."""
    theirs, ours = _stored_backbone(path), model.config.timm_backbone
    if (theirs.name.partition(".")[0], theirs.options) != (
        ours.name.partition(".")[0],
        ours.options,
    ):
        raise InputError(f"{path} has a {theirs.name}, not a {ours.name}; leave out --backbone")
    donor = load_model(path)
    donor.set_image_size(model.config.image_size)
    source = next(donor.encoders())
    for layer in source.modules():
        if isinstance(layer, LowRankLinear):
            layer.merge()
    tensors = source.state_dict()
    for encoder in model.encoders():
        # DMSF-Net's VGG-16 has timm's convolutions, in their order, under other names.
        names = tensors if type(encoder) is type(source) else encoder.state_dict()
        encoder.load_state_dict(dict(zip(names, tensors.values(), strict=False)), strict=False)
    model.provenance = donor.provenance.extended(parents=[file_digest(path)])


def start_model(config: ModelConfig, pretrained: Pretrained) -> Network:
    """An untrained network. `pretrained` may also name fastsod's own weights."""
    if isinstance(pretrained, str) and not is_published(pretrained) and is_ours(pretrained):
        _copy_encoder(pretrained, model := build_model(config, pretrained_backbone=False))
        return model
    model = build_model(config, pretrained)
    if pretrained:
        parent = f"timm:{config.backbone}"
        if isinstance(pretrained, str) and Path(pretrained).is_file():
            parent = file_digest(pretrained)
        elif isinstance(pretrained, str) and pretrained.startswith(HUB):
            parent = f"timm:{pretrained}"
        model.provenance = model.provenance.extended(parents=[parent])
    return model


def weights_source(backbone: str | None, pretrained: bool, weights: str | None) -> Pretrained:
    if weights is not None and not pretrained:
        raise InputError("pass --backbone-weights or --no-pretrained, not both")
    return weights or (
        backbone if pretrained and backbone and is_published(backbone) else pretrained
    )


def create_model(
    name: str,
    backbone: str | None = None,
    pretrained_backbone: bool = True,
    *,
    image_size: int | None = None,
    backbone_weights: str | Path | None = None,
) -> Network:
    """Build an untrained network.

    Args:
        name: "dmsf-lite", "dmsf", "wgi", "dmra", or an ablation from docs/models.md.
        backbone: in place of the preset's: a timm name, "hf-hub:OWNER/NAME" or "local-dir:FOLDER".
        pretrained_backbone: whether the encoders start from their publisher's weights.
        image_size: the side that training and prediction resize pictures to.
        backbone_weights: a file with the backbone's state dict, in place of that download; or
            fastsod's own weights, whose encoder is taken.
    """
    weights = None if backbone_weights is None else str(backbone_weights)
    config = new_config(name, backbone, image_size, weights)
    return start_model(config, weights_source(backbone, pretrained_backbone, weights))
