"""The datasets that a run's --data and --val stand for."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from fastsod.data import LabelOptions
from fastsod.data.dataset import Dataset, Sample, TeacherMap, open_dataset
from fastsod.data.layout import Layout, LayoutFinder, check_names_were_found
from fastsod.data.pairing import stem
from fastsod.data.photo_hashes import find_copies
from fastsod.data.survey import doubtful_depth, survey
from fastsod.support.errors import InputError, name_some, noting, raise_problems
from fastsod.support.threads import map_in_threads
from fastsod.support.weight_paths import file_digest
from fastsod.train.config import DEMO, TrainConfig
from fastsod.train.folder import RunFolder

KINDS = {"mask": "masks alone", "depth": "depth alone", "both": "both masks and depth"}


@dataclass
class Sources:
    data: list[Dataset] = field(default_factory=list)
    val: list[Dataset] = field(default_factory=list)
    photo_hashes: dict[Path, bytes] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    teacher_digest: str = ""

    def samples(self) -> list[Sample]:
        return _samples(self.data)

    def hashes(self, datasets: Sequence[Dataset]) -> bytes:
        return b"".join(self.photo_hashes[sample.image] for sample in _samples(datasets))

    def fingerprint(self) -> str:
        """Of names, labels and polarities. It survives moving the data, or mending a file."""
        digest = hashlib.sha256(self.teacher_digest.encode())
        for dataset in (*self.data, *self.val):
            eight_bit, deep, _ = dataset.reading.polarity
            # Checkpoints store this, and in theirs "auto" stands for distances.
            near = "bright" if (eight_bit, deep) == ("auto", "bright") else eight_bit
            names = [stem(sample.image) for sample in dataset.samples]
            labels = sorted(dataset.labels)
            facts = (len(self.data), labels, near if "depth" in labels else None, names)
            digest.update(ascii(facts).encode())
        return digest.hexdigest()


def _samples(datasets: Sequence[Dataset]) -> list[Sample]:
    return [sample for dataset in datasets for sample in dataset.samples]


def _kind(layout: Layout) -> str:
    """Photos without labels count as having masks, which a teacher gives them."""
    labels = [role for role in layout.folders if role != "image"] or ["mask"]
    return labels[0] if len(labels) == 1 else "both"


def _hold_out(sources: Sources, share: float) -> None:
    """Move a share of each training set with masks to validation.

    The choice goes by name, so that runs with other seeds, and all stages, hold out the same.
    """
    for index, dataset in enumerate(sources.data):
        if "mask" not in dataset.labels:
            continue
        shuffled = sorted(
            dataset.samples,
            key=lambda item: hashlib.sha256(ascii(stem(item.image)).encode()).digest(),
        )
        held = set(shuffled[: max(1, round(share * len(shuffled)))])
        if not (kept := [sample for sample in dataset.samples if sample not in held]):
            raise InputError(f"--val-share {share} leaves none of {dataset.name} to train on")
        sources.data[index] = replace(dataset, samples=kept)
        own = [sample for sample in dataset.samples if sample in held]
        sources.val.append(
            replace(dataset, name=f"{dataset.name} (held out)", samples=own, notes=[])
        )


def _drop_copies_of_training_photos(sources: Sources, first: int) -> None:
    """From the validation sets from `first` on, which were held out. Datasets repeat photos."""
    trained = sources.hashes(sources.data)
    for index, dataset in enumerate(sources.val[first:], start=first):
        copies = find_copies(sources.hashes([dataset]), trained)
        own = [sample for place, sample in enumerate(dataset.samples) if place not in copies]
        if not own:
            raise InputError(f"every image of {dataset.name} has a copy among the training images")
        names = name_some([dataset.samples[place].image for place in copies])
        notes = [f"Not used, being copies of training images: {names}"] if copies else []
        sources.val[index] = replace(dataset, samples=own, notes=notes)


def _check_no_overlap(sources: Sources) -> None:
    val, data = _samples(sources.val), sources.samples()
    if copies := find_copies(sources.hashes(sources.val), sources.hashes(sources.data)):
        pairs = [(val[own].image, data[other].image) for own, other in copies.items()]
        names = [f"{own}" if own == other else f"{own} (as {other})" for own, other in pairs]
        raise InputError(
            f"{len(copies)} of the {len(val)} --val images are in --data too, so their scores "
            f"would be too good: {name_some(names, 3)}. Give each side its own split list "
            "(train.txt and val.txt, or --split), hold out a share with --val-share 0.1, or pass "
            "--allow-overlap"
        )


def _check_labels(
    layout: Layout, is_training: bool, reads_depth: bool, config: TrainConfig
) -> None:
    has_saliency = "mask" in layout.folders or (is_training and config.teacher is not None)
    if not (has_saliency or is_training):
        raise InputError(f"--val {layout.name} has no masks to score against")
    if reads_depth and not (has_saliency and ("depth" in layout.folders or config.depth_dropout)):
        cure = "; with --depth-dropout it takes zeros for depth" if has_saliency else ""
        raise InputError(
            f"{config.model_title} needs both masks and depth, but {layout.name} lacks one{cure}"
        )


def _open_all(config: TrainConfig, reads_depth: bool, demo: Path) -> Sources:
    paths = [demo / "train" if name == DEMO else Path(name) for name in config.data]
    paths += map(Path, config.val)
    settings = (config.depth_near, config.mask_encoding, config.label_orientation)
    options = map(LabelOptions, *map(config.for_each_source, settings))
    asked = list(zip(paths, options, config.for_each_source(config.split), strict=True))
    if DEMO in config.data:
        asked.append((demo / "test", LabelOptions(), "all"))
    names = {"image": config.image_folder, "mask": config.mask_folder, "depth": config.depth_folder}

    sources, layouts, problems = Sources(), [], list[str]()
    for index, (path, own_options, split) in enumerate(asked):
        is_training = index < len(config.data)
        find = LayoutFinder("train" if is_training else "val", split, names, notes=sources.notes)
        is_taught = is_training and config.teacher is not None
        for layout in (find.labelled_or_not if is_taught else find)(path, problems):
            layouts.append(layout)
            if is_training and _kind(layout) not in config.labels:
                sources.notes.append(f"Not used here, having {KINDS[_kind(layout)]}: {layout.name}")
                continue
            with noting(problems):
                _check_labels(layout, is_training, reads_depth, config)
                dataset = open_dataset(layout, own_options, problems, reads_depth or is_training)
                (sources.data if is_training else sources.val).append(dataset)
    raise_problems(problems)
    check_names_were_found(names, layouts)
    if not sources.data:
        kinds = " or ".join(KINDS[kind] for kind in config.labels)
        raise InputError(f"this recipe needs --data with {kinds}")
    return sources


def _name_teacher_maps(
    sources: Sources, teacher: str, weight: float, reads_depth: bool, folder: RunFolder
) -> None:
    """Each map is named for all that it depends on, so one left from before is never stale.

    A set with depth alone is there to teach depth, unless the network reads that.
    """
    sources.teacher_digest = file_digest(teacher)

    def taught(sample: Sample) -> Sample:
        digests = (file_digest(path) for path in (sample.image, sample.depth) if path)
        key = ascii((sources.teacher_digest, *digests, sample.reading.polarity))
        return replace(sample, teacher=TeacherMap(folder.teacher_map(key), weight))

    sources.data = [
        replace(dataset, samples=list(map_in_threads(taught, dataset.samples)))
        if reads_depth or set(dataset.labels) != {"depth"}
        else dataset
        for dataset in sources.data
    ]


def open_sources(config: TrainConfig, reads_depth: bool, folder: RunFolder) -> Sources:
    """Open every dataset, decode every file, and raise for all that is wrong at once."""
    sources, problems = _open_all(config, reads_depth, folder.demo), list[str]()
    for dataset in (*sources.data, *sources.val):
        findings = survey(dataset, problems)
        for sample, item in zip(dataset.samples, findings, strict=True):
            sources.photo_hashes[sample.image] = item.photo_hash
        if doubts := doubtful_depth(dataset, findings):
            dataset.notes.append(f"Doubtful depth: {name_some(doubts, 3)}")
    raise_problems(problems)
    if config.val_share:
        given_count = len(sources.val)
        _hold_out(sources, config.val_share)
        _drop_copies_of_training_photos(sources, given_count)
    if not config.allow_overlap:
        _check_no_overlap(sources)
    if config.teacher is not None:
        _name_teacher_maps(sources, config.teacher, config.teacher_weight, reads_depth, folder)
    return sources
