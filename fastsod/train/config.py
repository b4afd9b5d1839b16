"""The settings of a training run, checked. fastsod/recipes/default.toml explains each."""

import difflib
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from os import PathLike, fspath
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

from fastsod.recipes import read_recipe
from fastsod.support import user_code
from fastsod.support.aliases import Record
from fastsod.support.errors import InputError

DEMO = "demo"
DEMO_STEPS = 300
DEMO_IMAGE_SIZE = 128
DEFAULT_EPOCHS = 20
FEWEST_DEFAULT_STEPS = 300
FEWEST_STEPS_BETWEEN_VALIDATIONS = 100

LossName = Literal["saliency", "ranking", "depth_l2"]
BUILT_IN_LOSSES = ("bce", "structure")
# A name, FILE.py:NAME, or a module or function itself.
Code = Annotated[Any, "code"]
NAMING_CODE = {"model", "teacher_model", "saliency_loss"}
_KINDS = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}
_LIMITS: dict[str, tuple[Callable[[float], bool], str]] = {
    "be positive": (
        lambda value: 0 < value < math.inf,
        "steps epochs minutes batch_size learning_rate accumulate val_every save_every poly_power",
    ),
    "not be negative": (
        lambda value: 0 <= value < math.inf,
        "cache_gb encoder_share depth_share weight_decay clip_norm rotation iou_weight "
        "frozen_stages freeze_statistics_below",
    ),
    "lie in [0, 1)": (
        lambda value: 0 <= value < 1,
        "momentum average rate_drops colour paste val_share warm_up depth_dropout "
        "tight_crop small_object plain_background shapes",
    ),
    "lie in [0, 1]": (lambda value: 0 <= value <= 1, "teacher_weight layer_decay depth_noise"),
    "lie in [1, 1024]": (lambda value: 1 <= value <= 1024, "adapter_rank"),
    "lie in [0, 2**63)": (lambda value: 0 <= value < 2**63, "seed"),
    "lie in [1, 4]": (lambda value: 1 <= value <= 4, "zoom"),
}


def _as_type(name: str, value: Any, kind: Any) -> Any:
    if kind is Code:
        is_given_as_it_is = callable(value) or (value is None and name != "saliency_loss")
        return value if is_given_as_it_is else _as_type(name, value, str)
    if isinstance(kind, UnionType):
        (needed,) = (option for option in get_args(kind) if option is not NoneType)
        return None if value is None else _as_type(name, value, needed)
    if get_origin(kind) is tuple:
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(_as_type(name, item, get_args(kind)[0]) for item in items)
    if get_origin(kind) is Literal:
        if value not in get_args(kind):
            raise InputError(f"{name} must be one of {', '.join(get_args(kind))}, not {value!r}")
        return value
    value = fspath(value) if isinstance(value, PathLike) else value
    if type(value) is not kind and not (kind is float and type(value) is int):
        raise InputError(f"{name} must be {_KINDS[kind]}, not {value!r}")
    if value == "":
        raise InputError(f"{name} is empty")
    if kind is str and "\0" in value:
        raise InputError(f"{name} holds a null character")
    if type(value) is int and value.bit_length() > 64:
        raise InputError(f"{name} is too large")
    for rule, (holds, names) in _LIMITS.items():
        if name in names.split() and not holds(value):
            raise InputError(f"{name} must {rule}, not {value}")
    return kind(value)


def _with_losses_sorted(settings: Mapping[str, Any]) -> Mapping[str, Any]:
    """In `losses`, a loss on masks may stand in the place of "saliency", which it then defines."""
    given = settings.get("losses", ())
    given = given if isinstance(given, list | tuple) else [given]
    on_masks = [item for item in given if item in BUILT_IN_LOSSES or user_code.is_own(item)]
    if not on_masks:
        return settings
    if "saliency" in given or "saliency_loss" in settings:
        raise InputError("give the losses on masks in one place: in losses, or as saliency_loss")
    others = [item for item in given if item not in on_masks]
    return {**settings, "losses": ["saliency", *others], "saliency_loss": on_masks}


def checked(settings: Mapping[str, Any]) -> Record:
    """`settings` in the types of `TrainConfig`. An unknown name or a bad value is an error."""
    kinds = get_type_hints(TrainConfig, include_extras=True)
    for name in settings:
        if name not in kinds:
            near = difflib.get_close_matches(name, kinds, n=1)
            cure = f"did you mean {near[0]}?" if near else "`fastsod recipe default` lists them"
            raise InputError(f"there is no setting {name!r}; {cure}")
    settings = _with_losses_sorted(settings)
    return {name: _as_type(name, value, kinds[name]) for name, value in settings.items()}


def storable(settings: Mapping[str, Any]) -> Record:
    """With the names of Python objects in their place."""

    def stored(value: Any) -> Any:
        if isinstance(value, Mapping):
            return storable(value)
        if isinstance(value, list | tuple):
            return [stored(item) for item in value]
        return user_code.label(value) if callable(value) else value

    return {name: stored(value) for name, value in settings.items()}


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """None stands for a value that is worked out for the run."""

    data: tuple[str, ...]
    val: tuple[str, ...]
    depth_near: tuple[Literal["auto", "bright", "dark"], ...]
    mask_encoding: tuple[Literal["auto", "levels", "classes"], ...]
    label_orientation: tuple[Literal["auto", "shown", "stored"], ...]
    split: tuple[str, ...]
    val_share: float
    allow_overlap: bool
    image_folder: tuple[str, ...]
    mask_folder: tuple[str, ...]
    depth_folder: tuple[str, ...]
    labels: tuple[Literal["mask", "depth", "both"], ...]
    cache_gb: float | None = None

    model: Code = None
    backbone: str | None = None
    backbone_weights: str | None = None
    image_size: int | None = None
    pretrained: bool | None = None
    init: str | None = None
    needs_init: bool
    terms: tuple[str, ...]

    steps: int | None = None
    epochs: float | None = None
    minutes: float | None = None
    batch_size: int
    seed: int

    losses: tuple[LossName, ...]
    saliency_loss: tuple[Code, ...]
    iou_weight: float
    alternate: bool
    ranking_trim: Literal["all", "unequal"]

    teacher: str | None = None
    teacher_model: Code = None
    teacher_weight: float

    optimiser: Literal["adamw", "sgd"]
    learning_rate: float
    encoder_share: float
    depth_share: float
    layer_decay: float
    frozen_stages: int
    adapter_rank: int | None = None
    freeze_statistics_below: int
    momentum: float
    weight_decay: float
    clip_norm: float
    schedule: Literal["linear", "cosine", "polynomial", "steps"]
    warm_up: float
    poly_power: float
    rate_drops: tuple[float, ...]
    average: float

    zoom: float
    rotation: float
    mirror: bool
    colour: float
    paste: float
    tight_crop: float
    small_object: float
    plain_background: float
    shapes: float
    depth_dropout: float
    depth_noise: float

    device: str
    precision: str
    compile: bool | None = None
    accumulate: int
    sync_batch_norm: bool

    val_every: int | None = None
    save_every: int | None = None

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "TrainConfig":
        """`settings` over the defaults. The demo's differ: it is small and downloads nothing."""
        config = cls(**checked(read_recipe("default")) | checked(settings))
        is_new_demo = config.data == (DEMO,) and config.init is None
        if config.pretrained is None:
            config = replace(config, pretrained=not is_new_demo or bool(config.backbone_weights))
        if is_new_demo and config.image_size is None:
            config = replace(config, image_size=DEMO_IMAGE_SIZE)
        return config

    def __post_init__(self) -> None:
        if not self.data:
            raise InputError("give at least one --data folder, or --data demo")
        if self.needs_init and self.init is None:
            raise InputError("this recipe continues from trained weights; pass them as --init")
        if self.steps is not None and self.epochs is not None:
            raise InputError("give --steps or --epochs, not both")
        if self.init is not None and self.backbone_weights is not None:
            raise InputError("--init brings its own encoder; leave out --backbone-weights")
        if self.teacher_model is not None and self.teacher is None:
            raise InputError("--teacher-model needs that network's weights, as --teacher")
        if not self.saliency_loss:
            raise InputError("saliency_loss is empty")
        for loss in self.saliency_loss:
            if not (loss in BUILT_IN_LOSSES or user_code.is_own(loss)):
                raise InputError(
                    f"unknown loss {loss!r}; choose from {', '.join(BUILT_IN_LOSSES)}, or give "
                    "your own as FILE.py:NAME"
                )
        if self.rate_drops and self.schedule != "steps":
            raise InputError('rate_drops needs schedule = "steps"')
        for name in ("depth_near", "mask_encoding", "label_orientation", "split"):
            if len(getattr(self, name)) not in (0, 1, len(self.data) + len(self.val)):
                option = name.replace("_", "-")
                raise InputError(f"give --{option} once, or once for each --data and --val")

    def for_each_source(self, given: tuple[str, ...]) -> tuple[str, ...]:
        """A setting's value for each of `data`, then for each of `val`."""
        return given if len(given) > 1 else (given or ("auto",)) * (len(self.data) + len(self.val))

    @property
    def own_losses(self) -> list[Code]:
        return [loss for loss in self.saliency_loss if loss not in BUILT_IN_LOSSES]

    @property
    def model_title(self) -> str:
        return "this network" if self.model is None else user_code.identity(self.model)

    def fitted_to(self, sample_count: int, steps_a_pass: float, val_count: int) -> "TrainConfig":
        """Fill in the length of the run, and how often it validates."""
        steps = self.steps if self.epochs is None else math.ceil(self.epochs * steps_a_pass)
        if steps is None and self.minutes is None:
            steps = max(FEWEST_DEFAULT_STEPS, DEFAULT_EPOCHS * sample_count // self.batch_size)
            steps = DEMO_STEPS if self.data == (DEMO,) else steps
        # Scoring an image costs a third of learning from one, so this keeps it to about a tenth.
        affordable = 3 * val_count // self.batch_size
        val_every = max((steps or 0) // 10, affordable, FEWEST_STEPS_BETWEEN_VALIDATIONS)
        return replace(self, steps=steps, epochs=None, val_every=self.val_every or val_every)
