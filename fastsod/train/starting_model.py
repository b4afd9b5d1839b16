"""The network that a run starts with: new, fine-tuned or resumed; ours or the user's."""

from dataclasses import fields, replace
from pathlib import Path

from fastsod.models import Network, Outputs, load_model
from fastsod.models.adapters import add_adapters
from fastsod.models.creation import new_config, start_model, weights_source
from fastsod.models.network import ModelConfig
from fastsod.models.own import build_own
from fastsod.models.presets import preset_config
from fastsod.models.weights import read_config, read_header
from fastsod.recipes import overlaid, read_recipe
from fastsod.support.aliases import Record
from fastsod.support.errors import InputError
from fastsod.support.user_code import is_own
from fastsod.support.weight_paths import file_digest
from fastsod.train.config import BUILT_IN_LOSSES, TrainConfig, checked

DEFAULT_MODEL = "dmsf-lite"
INHERITED = ("saliency_loss", "iou_weight", "average")


def recipe_to_inherit(config: TrainConfig) -> Record:
    """What weights remember of their training. Never a user's loss, which would be an import."""
    recipe = {name: getattr(config, name) for name in INHERITED}
    return recipe if all(loss in BUILT_IN_LOSSES for loss in config.saliency_loss) else {}


def for_fine_tuning(settings: Record) -> Record:
    """`settings` over the fine-tuning recipe, and the loss and averaging of their `init`."""
    header = read_header(settings["init"])
    if "saliency" in header.untrained:  # Most of the network has yet to learn.
        return settings
    inherited = checked({name: header.recipe[name] for name in header.recipe.keys() & INHERITED})
    is_own_loss = any(loss not in BUILT_IN_LOSSES for loss in inherited.get("saliency_loss", ()))
    if is_own_loss or "saliency_loss" in settings:
        inherited = {name: inherited[name] for name in inherited.keys() & {"average"}}
    return overlaid(checked(read_recipe("fine-tune")) | inherited, settings)


def _own_source(config: TrainConfig) -> object:
    if not is_own(config.model):
        return None
    if config.init is None and (config.backbone or config.backbone_weights):
        raise InputError(
            f"{config.model_title} builds its own encoder; leave out --backbone and "
            "--backbone-weights"
        )
    return config.model


def _check_same_network(config: TrainConfig, stored: ModelConfig) -> None:
    asked = replace(stored, backbone=config.backbone or stored.backbone)
    if config.model is not None and not is_own(config.model):
        taken_over = [item.name for item in fields(stored) if item.metadata.get("of_the_weights")]
        taken_over += ["backbone_options", "encoder_size", "adapter_rank", "unadapted_stages"]
        asked = preset_config(config.model, asked.backbone, stored.image_size)
        asked = replace(
            asked, **{key: getattr(stored, key) for key in taken_over if hasattr(asked, key)}
        )
    if asked != stored:
        raise InputError(
            f"{config.init} holds another network than {config.model or 'one'} on "
            f"{asked.backbone}; --init brings its own, so leave out --model and --backbone, or "
            "take only its encoder with --backbone-weights"
        )


def _with_adapters(architecture: ModelConfig, config: TrainConfig) -> ModelConfig:
    if config.adapter_rank in (None, architecture.adapter_rank):
        return architecture
    if architecture.adapter_rank is not None:
        raise InputError(
            f"{config.init} has adapters of rank {architecture.adapter_rank}, which go on "
            "learning; leave out --adapter-rank"
        )
    unadapted = config.frozen_stages or None
    return replace(architecture, adapter_rank=config.adapter_rank, unadapted_stages=unadapted)


def choose_architecture(config: TrainConfig, stored: ModelConfig | None = None) -> ModelConfig:
    """The named model's, or that of the weights to start from, which may be `stored` later."""
    if config.init is not None:
        _check_same_network(config, stored := stored or read_config(config.init))
        architecture = stored.at_size(config.image_size or stored.image_size)
    elif _own_source(config) is not None:
        architecture = build_own(config.model, config.image_size).config
    else:
        name = config.model or DEFAULT_MODEL
        architecture = new_config(name, config.backbone, config.image_size, config.backbone_weights)
    return _with_adapters(architecture, config)


def starting_model(
    config: TrainConfig, architecture: ModelConfig, checkpoint: Path | None
) -> tuple[Network, str]:
    """The network, and words for where its weights come from."""
    source = config.model if _own_source(config) is not None else None
    if checkpoint is not None:
        return load_model(checkpoint, source), str(checkpoint)
    if config.init is not None:
        model, origin = load_model(config.init, source), config.init
        model.provenance = model.provenance.extended(parents=[file_digest(config.init)])
        model.set_image_size(architecture.image_size)
    elif source is not None:
        model, origin = build_own(source, config.image_size), "the weights that it came with"
    else:
        weights = weights_source(config.backbone, bool(config.pretrained), config.backbone_weights)
        model = start_model(architecture, weights)
        if config.depth_dropout:
            model.prepare_for_blank_depth()
        origin = "its backbone's published weights" if weights is True else weights or "scratch"
    if config.init is None and not isinstance(source, Network):
        outputs = Outputs._fields if architecture.estimates_depth else ["saliency"]
        model.untrained_outputs = set(outputs)
    model.config = architecture
    add_adapters(model)
    return model, origin
