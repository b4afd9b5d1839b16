"""Training. `python -m fastsod.train` is the same as `fastsod train`."""

from fastsod.train.start import train

__all__ = ["train"]
