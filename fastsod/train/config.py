"""The settings of a training run."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

from fastsod.errors import InputError

DEMO = "demo"
DEMO_STEPS = 300
DEMO_IMAGE_SIZE = 128
DEFAULT_EPOCHS = 20
FEWEST_DEFAULT_STEPS = 300


@dataclass(frozen=True)
class TrainConfig:
    """What `fastsod train` takes; docs/training.md explains each setting. None is the default."""

    data: tuple[str, ...]
    out: Path
    val: tuple[str, ...] = ()
    depth_near: tuple[str, ...] = ()
    model: str = "dmsf-lite"
    backbone: str | None = None
    pretrained: bool | None = None
    image_size: int | None = None
    steps: int | None = None
    minutes: float | None = None
    batch_size: int = 8
    learning_rate: float = 1e-2
    seed: int = 0
    device: str = "auto"
    precision: str = "auto"

    def __post_init__(self) -> None:
        if not self.data:
            raise InputError("give at least one --data folder, or --data demo")
        for name in ("steps", "minutes", "batch_size", "learning_rate"):
            value = getattr(self, name)
            if value is not None and not 0 < value < math.inf:
                raise InputError(f"--{name.replace('_', '-')} must be positive, not {value}")
        if not 0 <= self.seed < 2**63:
            raise InputError(f"--seed must lie in [0, 2**63), not {self.seed}")
        if len(self.depth_near) not in (0, 1, len(self.data) + len(self.val)):
            raise InputError("give --depth-near once, or once for each --data and --val")

    def polarities(self) -> tuple[str, ...]:
        """The depth polarity of each of `data`, then of each of `val`."""
        given = self.depth_near or ("auto",)
        return given * (len(self.data) + len(self.val)) if len(given) == 1 else given

    def with_defaults(self) -> "TrainConfig":
        """Fill in the defaults that differ for the demo, which is small and downloads nothing."""
        is_demo = self.data == (DEMO,)
        config = replace(self, pretrained=not is_demo) if self.pretrained is None else self
        if is_demo and self.image_size is None:
            config = replace(config, image_size=DEMO_IMAGE_SIZE)
        return config

    def with_default_length(self, sample_count: int) -> "TrainConfig":
        """Fill in the number of steps if the run has no limit."""
        if self.steps is not None or self.minutes is not None:
            return self
        steps = max(FEWEST_DEFAULT_STEPS, DEFAULT_EPOCHS * sample_count // self.batch_size)
        return replace(self, steps=DEMO_STEPS if self.data == (DEMO,) else steps)
