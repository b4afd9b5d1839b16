"""Files to arrays, dataset discovery and inspection, batches and demo scenes.

Only `augment`, `batches` and `torch_dataset` import torch.
"""

from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any

from fastsod.support.errors import InputError

if TYPE_CHECKING:
    from fastsod.data.augment import Augmentation
    from fastsod.data.torch_dataset import SaliencyDataset

__all__ = ["Augmentation", "LabelOptions", "SaliencyDataset"]
_HOMES = {"Augmentation": "augment", "SaliencyDataset": "torch_dataset"}

# These stand here so that --help need not import NumPy.
POLARITIES = ("auto", "bright", "dark")
MASK_ENCODINGS = ("auto", "levels", "classes")
LABEL_ORIENTATIONS = ("auto", "shown", "stored")


@dataclass(frozen=True)
class LabelOptions:
    """What the user says of a dataset's masks and depth maps. "auto" leaves it to the files."""

    depth_near: str = "auto"
    mask_encoding: str = "auto"
    label_orientation: str = "auto"

    def __post_init__(self) -> None:
        for name, given, choices in (
            ("depth polarity", self.depth_near, POLARITIES),
            ("mask encoding", self.mask_encoding, MASK_ENCODINGS),
            ("label orientation", self.label_orientation, LABEL_ORIENTATIONS),
        ):
            if given not in choices:
                raise InputError(f"unknown {name} {given!r}; choose from {', '.join(choices)}")


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fastsod.data' has no attribute {name!r}")
    return getattr(import_module(f"fastsod.data.{_HOMES[name]}"), name)
