"""Which files and checkpoints are scored against which ground truth."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from fastsod.data import LabelOptions, splits
from fastsod.data.dataset import LABELS, Reading
from fastsod.data.decoding import Values
from fastsod.data.layout import Layout, own_lists
from fastsod.data.listing import files_in, list_files
from fastsod.data.masks import Mask, MaskReader
from fastsod.data.pairing import pair
from fastsod.data.photo_hashes import hash_photo
from fastsod.data.polarity import Polarity
from fastsod.evaluation.sizes import check_sizes
from fastsod.evaluation.trees import Truth, find_datasets, find_maps, labelled
from fastsod.support.errors import InputError, name_some, raise_problems
from fastsod.support.progress import progress
from fastsod.support.threads import map_in_threads
from fastsod.support.user_code import split_reference

if TYPE_CHECKING:
    from fastsod.inference import Predictor

Map = Path | Values
Maps = Callable[[Sequence[Path]], Iterable[Map]]  # a method's maps for these files of ground truth


@dataclass
class EvalJob:
    """One dataset, with every method that has maps for it."""

    title: str = ""
    dataset: str = ""  # the name that folders of maps go by
    layout: Layout = field(default_factory=lambda: Layout("", {}, None))
    options: LabelOptions = field(default_factory=LabelOptions)
    reading: Reading = field(default_factory=Reading)
    truths: list[Path] = field(default_factory=list)
    photos: dict[Path, Path] = field(default_factory=dict)  # by file of ground truth
    methods: dict[str, Maps] = field(default_factory=dict)  # by run
    method_of: dict[str, str] = field(default_factory=dict)  # by run, if it is one of several
    trained_on: dict[str, int] = field(default_factory=dict)  # by method, how many of the images
    notes: list[str] = field(default_factory=list)

    def runs_by_method(self, runs: Iterable[str]) -> dict[str, list[str]]:
        grouped: dict[str, list[str]] = {}
        for run in runs:
            grouped.setdefault(self.method_of.get(run, run), []).append(run)
        return grouped

    def read_mask(self, path: Path) -> Mask:
        return self.reading.mask(path, self.photos.get(path))

    @cached_property
    def photo_hashes(self) -> bytes:
        photos = [self.photos[truth] for truth in self.truths if truth in self.photos]
        return b"".join(progress(map_in_threads(hash_photo, photos), "Reading", len(photos)))


NetworkMaps = Callable[["Predictor", EvalJob, Sequence[Path]], Maps]


def _as_runs(arguments: Sequence[str | Path]) -> list[tuple[str | Path, str]]:
    """Each argument, and an ending that tells it from others that were given the same name."""
    arguments = list(dict.fromkeys(map(str, arguments)))
    labels = [labelled(argument)[0] for argument in arguments]
    return [
        (
            argument,
            f" #{labels[: place + 1].count(label)}" * bool(label and labels.count(label) > 1),
        )
        for place, (argument, label) in enumerate(zip(arguments, labels, strict=True))
    ]


def saved_maps(files: Mapping[Path, Path]) -> Maps:
    return lambda truths: [files[truth] for truth in truths]


@dataclass(frozen=True)
class Selection:
    """The options of `fastsod eval` that say what to score. A path may be given as NAME=PATH.

    Several paths with one name are runs of one method.
    """

    gt: Sequence[str | Path]
    pred: Sequence[str | Path] = ()
    weights: Sequence[str | Path] = ()
    split: str | Sequence[str] = "auto"
    overlap: bool = False
    device: str = "auto"
    precision: str = "auto"
    depth_near: str = "auto"
    mask_encoding: str = "auto"
    label_orientation: str = "auto"
    model: Sequence[str] = ()  # FILE.py:NAME, for each network of the user's among the weights

    def _truths(self, role: str, notes: list[str]) -> list[Truth]:
        lists = [self.split] if isinstance(self.split, str | Path) else self.split
        return find_datasets(self.gt, role, list(dict.fromkeys(map(str, lists))), notes)

    def input_files(self, role: str) -> list[Path]:
        """Those that are not pictures: the split lists, the weights, and their runs' settings."""
        files: list[Path] = []
        for layout in (truth.layout for truth in self._truths(role, [])):
            lists = own_lists(layout.folders[role].parent).values()
            files += filter(None, [layout.split, *(file for own in lists for file in own)])
        for _, path in map(labelled, self.weights):
            files += [path, path / "config.json"]
        return files + [split_reference(source)[0] for source in self.model]

    def _predictor(self, weights: Path) -> "Predictor":
        from fastsod.inference import Predictor

        source = None
        if self.model:  # This imports torch, which the bundled model does without.
            from fastsod.models.weights import source_among

            source = source_among(self.model, weights)
        return Predictor(weights, self.device, self.precision, model=source)

    def _predictors(self) -> list[tuple[str, str, "Predictor"]]:
        """Each with its method, and its run's ending."""
        if self.model and not self.weights:
            raise InputError("--model needs that network's weights, as --weights")
        runs = [(*labelled(argument), ending) for argument, ending in _as_runs(self.weights)]
        return [(label or str(path), ending, self._predictor(path)) for label, path, ending in runs]

    def _folder_job(self, truth: Truth, role: str, folders: Mapping[str, Path]) -> EvalJob:
        layout, suffixes, problems, notes = truth.layout, LABELS[role][1], list[str](), list[str]()
        options = LabelOptions(self.depth_near, self.mask_encoding, self.label_orientation)
        everything = list_files(layout.folders[role], suffixes, notes)
        truths = splits.select(everything, layout.split, problems)
        if layout.split:
            notes.append(f"{layout.split} names {len(truths)} of the {len(everything)} images.")
        pairings = {
            method: pair(everything, list_files(folder, suffixes, notes), "prediction")
            for method, folder in folders.items()
        }
        if spare := [file for pairing in pairings.values() for file in pairing.spare]:
            notes.append(f"Not scored, having no ground truth: {name_some(spare, 3)}")
        if self.overlap:
            missing = set().union(*(pairing.missing for pairing in pairings.values()))
            if not (shared := [path for path in truths if path not in missing]):
                raise InputError(f"no image of {truth.title} has a map from every method")
            if len(shared) < len(truths):
                notes.append(f"Only {len(shared)} of {len(truths)} images have every method's map.")
            truths = shared
        for pairing in pairings.values():
            problems += dict.fromkeys(filter(None, map(pairing.problems.get, truths)))
        raise_problems(problems)

        photos: dict[Path, Path] = {}
        if "image" in layout.folders and (offered := files_in(layout.folders["image"])):
            photos, _, _, unlabelled = pair(everything, offered, "photo")
            if unlabelled and not layout.split:
                notes.append(f"Not scored, having no ground truth: {name_some(unlabelled, 3)}")
        maps = {method: pairing.partners for method, pairing in pairings.items()}
        notes += check_sizes(truths, maps, photos, self.label_orientation)
        reading = Reading(MaskReader(), Polarity.given(self.depth_near), self.label_orientation)
        if role == "mask":
            reading = replace(reading, masks=MaskReader.for_files(self.mask_encoding, everything))
        methods = {method: saved_maps(files) for method, files in maps.items()}
        return EvalJob(*truth, options, reading, truths, photos, methods, notes=notes)

    def jobs(self, role: str, network_maps: NetworkMaps) -> list[EvalJob]:
        """Find and check everything, before any scoring."""
        if not (self.pred or self.weights):
            raise InputError("give the maps to score as --pred, or a checkpoint as --weights")
        truths = self._truths(role, notes := list[str]())
        folders: dict[str, dict[str, Path]] = {truth.dataset: {} for truth in truths}
        found = [
            (dataset, method, ending, folder)
            for argument, ending in _as_runs(self.pred)
            for method, dataset, folder in find_maps(argument, role, list(folders), notes)
        ]
        run_counts = Counter((dataset, method) for dataset, method, *_ in found)
        method_of = {}
        for dataset, method, ending, folder in found:
            run = method + ending * (run_counts[dataset, method] > 1)
            method_of[run] = method
            if (first := folders[dataset].setdefault(run, folder)) != folder:
                raise InputError(
                    f"{first} and {folder} are both called {method}; name them as NAME=DIR"
                )
        predictors = self._predictors()
        every_method = dict.fromkeys(method_of.values())
        method_of |= {method + ending: method for method, ending, _ in predictors}
        jobs = []
        for truth in truths:
            if not (folders[truth.dataset] or predictors):
                notes.append(f"No method has maps for {truth.title}.")
                continue
            job = self._folder_job(truth, role, folders[truth.dataset])
            job.method_of, saved = method_of, {method_of[run] for run in job.methods}
            for method, ending, predictor in predictors:
                if method in saved or method + ending in job.methods:
                    raise InputError(f"two methods are called {method}; name them as NAME=PATH")
                if "image" not in truth.layout.folders:
                    raise InputError(
                        f"--weights needs --gt to be a dataset with photos: {truth.title}"
                    )
                job.methods[method + ending] = network_maps(predictor, job, job.truths)
                provenance = predictor.facts.provenance
                if provenance.photo_hashes and (count := provenance.count_seen(job.photo_hashes)):
                    job.trained_on[method + ending] = count
            if absent := [method for method in every_method if method not in saved]:
                job.notes.append(f"No maps from {', '.join(absent)}.")
            jobs.append(job)
        jobs[-1].notes.extend(notes)
        return jobs
