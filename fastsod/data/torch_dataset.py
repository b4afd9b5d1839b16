"""Datasets for users' own training loops."""

from os import PathLike
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor

from fastsod.data import LabelOptions
from fastsod.data.dataset import open_dataset
from fastsod.data.layout import LayoutFinder
from fastsod.data.store import decode
from fastsod.support.errors import InputError, name_some, raise_problems


class SaliencyDataset(torch.utils.data.Dataset[dict[str, Tensor]]):
    """The photos and labels at `path`, found, paired and read as `fastsod train` does.

    An item has `image` (3, S, S) and, if the dataset has them, `mask`, `depth` and `valid`
    (1, S, S). All are float32 in [0, 1], with near high, except `valid`, which is boolean.
    `samples[i].image` is an item's file.

    Args:
        part: which to take, if the dataset has split lists or folders for training and testing.
        split: a list of the images to use, or "all".
        labels: `depth_near`, `mask_encoding` and `label_orientation`, as in docs/data.md.
    """

    def __init__(
        self,
        path: str | PathLike[str],
        image_size: int = 256,
        *,
        part: Literal["train", "val"] = "train",
        split: str | PathLike[str] = "auto",
        **labels: str,
    ) -> None:
        if not (isinstance(image_size, int) and image_size > 0):
            raise InputError(f"image_size must be a whole number above 0, not {image_size!r}")
        if part not in ("train", "val"):
            raise InputError(f"part must be train or val, not {part!r}")
        options, problems = LabelOptions(**labels), list[str]()
        layouts = LayoutFinder(part, str(split)).labelled_or_not(Path(path), problems)
        datasets = [open_dataset(layout, options, problems) for layout in layouts]
        raise_problems(problems)
        if len({frozenset(dataset.labels) for dataset in datasets}) > 1:
            raise InputError(
                f"{name_some([dataset.name for dataset in datasets])} have different kinds of "
                "label, so their items would not stack into a batch; open each by itself"
            )
        self.samples = [sample for dataset in datasets for sample in dataset.samples]
        self.image_size = image_size

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        colour, nearness, valid = decode(self.samples[index], self.image_size, "bilinear")
        planes = torch.from_numpy(colour).permute(2, 0, 1).contiguous() / 255
        item = {"image": planes[:3]}
        if self.samples[index].mask is not None:
            item["mask"] = planes[3:]
        if nearness is not None:
            item["depth"] = torch.from_numpy(nearness)[None]
            everywhere = torch.ones_like(item["depth"], dtype=torch.bool)
            item["valid"] = everywhere if valid is None else torch.from_numpy(valid)[None]
        return item
