"""Training. `python -m fastsod.train` is the same as `fastsod train`."""

from fastsod.train.config import TrainConfig
from fastsod.train.run import train

__all__ = ["TrainConfig", "train"]
