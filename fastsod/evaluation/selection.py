"""Which files and checkpoints are scored against which ground truth."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from fastsod.data import splits
from fastsod.data.dataset import LABELS, check_headers
from fastsod.data.layout import Layout
from fastsod.data.pairing import list_files, pair
from fastsod.errors import InputError, raise_problems
from fastsod.evaluation.trees import find_datasets, find_maps, labelled
from fastsod.progress import progress

if TYPE_CHECKING:
    from fastsod.inference import Predictor

Map = Path | NDArray[Any]
Maps = Callable[[Sequence[Path]], Iterable[Map]]  # a method's maps for these files of ground truth
NetworkMaps = Callable[["Predictor", Layout, Sequence[Path]], Maps]


@dataclass
class Contest:
    """One dataset, with every method that has maps for it."""

    dataset: str = ""
    layout: Layout = field(default_factory=lambda: Layout("", {}, None))
    truths: list[Path] = field(default_factory=list)
    methods: dict[str, Maps] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def saved_maps(files: Mapping[Path, Path]) -> Maps:
    return lambda truths: [files[truth] for truth in truths]


@dataclass(frozen=True)
class Selection:
    """The options of `fastsod eval` that say what to score. A path may be given as NAME=PATH."""

    gt: Sequence[str | Path]
    pred: Sequence[str | Path] = ()
    weights: Sequence[str | Path] = ()
    split: str = "auto"
    overlap: bool = False
    device: str = "auto"
    precision: str = "auto"
    depth_near: str = "auto"

    def _predictors(self) -> list[tuple[str, "Predictor"]]:
        if not self.weights:
            return []
        from fastsod.inference import Predictor

        options = (self.device, self.precision, self.depth_near)
        return [
            (label or str(path), Predictor(path, *options))
            for label, path in map(labelled, self.weights)
        ]

    def _folder_contest(
        self, dataset: str, layout: Layout, role: str, folders: Mapping[str, Path]
    ) -> Contest:
        suffixes, problems, notes = LABELS[role][1], list[str](), []
        everything = list_files(layout.folders[role], suffixes)
        truths = splits.select(everything, layout.split, problems)
        pairings = {
            method: pair(everything, list_files(folder, suffixes), "prediction")
            for method, folder in folders.items()
        }
        if self.overlap:
            missing = set().union(*(pairing.missing for pairing in pairings.values()))
            if not (shared := [truth for truth in truths if truth not in missing]):
                raise InputError(f"no image of {dataset} has a map from every method")
            if len(shared) < len(truths):
                notes.append(f"Only {len(shared)} of {len(truths)} images have every method's map.")
            truths = shared
        for pairing in pairings.values():
            problems += dict.fromkeys(filter(None, map(pairing.problems.get, truths)))
        raise_problems(problems)
        for truth in progress(truths, "Checking", len(truths)):
            maps = (pairing.partners[truth] for pairing in pairings.values())
            check_headers(truth, *maps, problems=problems)
        raise_problems(problems)
        methods = {method: saved_maps(pairing.partners) for method, pairing in pairings.items()}
        return Contest(dataset, layout, truths, methods, notes)

    def contests(self, role: str, network_maps: NetworkMaps) -> list[Contest]:
        """Find and check everything, before any scoring."""
        if not (self.pred or self.weights):
            raise InputError("give the maps to score as --pred, or a checkpoint as --weights")
        layouts, notes = find_datasets(self.gt, role, self.split), list[str]()
        folders: dict[str, dict[str, Path]] = {dataset: {} for dataset in layouts}
        for argument in self.pred:
            for method, dataset, folder in find_maps(argument, role, list(layouts), notes):
                if (first := folders[dataset].setdefault(method, folder)) != folder:
                    raise InputError(
                        f"{first} and {folder} are both called {method}; name them as NAME=DIR"
                    )
        predictors = self._predictors()
        every_method = dict.fromkeys(method for own in folders.values() for method in own)
        contests = []
        for dataset, layout in layouts.items():
            if not (folders[dataset] or predictors):
                notes.append(f"No method has maps for {dataset}.")
                continue
            contest = self._folder_contest(dataset, layout, role, folders[dataset])
            for method, predictor in predictors:
                if method in contest.methods:
                    raise InputError(f"two methods are called {method}; name them as NAME=PATH")
                if "image" not in layout.folders:
                    raise InputError(f"--weights needs --gt to be a dataset with photos: {dataset}")
                contest.methods[method] = network_maps(predictor, layout, contest.truths)
            if absent := [method for method in every_method if method not in contest.methods]:
                contest.notes.append(f"No maps from {', '.join(absent)}.")
            contests.append(contest)
        contests[-1].notes.extend(notes)
        return contests
