"""The datasets that a run's --data and --val stand for."""

import hashlib
from pathlib import Path
from typing import NamedTuple

from fastsod.data.dataset import Dataset, Sample, open_dataset
from fastsod.data.layout import Layout, LayoutFinder, check_names_were_found
from fastsod.data.pairing import stem
from fastsod.errors import InputError, noting, raise_problems
from fastsod.train.config import DEMO, TrainConfig


class Sources(NamedTuple):
    data: list[Dataset]
    val: list[Dataset]

    def samples(self) -> list[Sample]:
        return [sample for dataset in self.data for sample in dataset.samples]

    def fingerprint(self) -> str:
        """Of names, labels and polarities. It survives moving the data, or mending a file."""
        digest = hashlib.sha256()
        for dataset in (*self.data, *self.val):
            near = dataset.depth_reader and dataset.depth_reader.eight_bit_near
            names = [stem(sample.image) for sample in dataset.samples]
            digest.update(ascii((len(self.data), sorted(dataset.labels), near, names)).encode())
        return digest.hexdigest()


def _kind(layout: Layout) -> str:
    labels = [role for role in layout.folders if role != "image"]
    return labels[0] if len(labels) == 1 else "both"


def open_sources(config: TrainConfig, reads_depth: bool, run: Path) -> Sources:
    """Open and check every dataset, and raise for all that is wrong at once."""
    paths = [run / DEMO / "train" if name == DEMO else Path(name) for name in config.data]
    paths += map(Path, config.val)
    options = (config.for_each_source(given) for given in (config.depth_near, config.split))
    asked = list(zip(paths, *options, strict=True))
    if DEMO in config.data:
        asked.append((run / DEMO / "test", "auto", "all"))
    names = {"image": config.image_folder, "mask": config.mask_folder, "depth": config.depth_folder}

    sources, layouts, problems = Sources([], []), [], list[str]()
    for index, (path, near, split) in enumerate(asked):
        is_training = index < len(config.data)
        for layout in LayoutFinder("train" if is_training else "val", split, names)(path, problems):
            layouts.append(layout)
            if is_training and _kind(layout) not in config.labels:
                continue
            with noting(problems):
                if reads_depth and _kind(layout) != "both":
                    model = config.model or "this network"
                    raise InputError(
                        f"{model} needs both masks and depth, but {layout.name} lacks one"
                    )
                if not is_training and _kind(layout) == "depth":
                    raise InputError(f"--val {layout.name} has no masks to score against")
                dataset = open_dataset(layout, near, problems, reads_depth or is_training)
                (sources.data if is_training else sources.val).append(dataset)
    raise_problems(problems)
    check_names_were_found(names, layouts)
    if not sources.data:
        wanted = {"mask": "masks alone", "depth": "depth alone", "both": "both masks and depth"}
        kinds = " or ".join(wanted[kind] for kind in config.labels)
        raise InputError(f"this recipe needs --data with {kinds}")
    return sources
