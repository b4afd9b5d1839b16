"""What scoring one dataset gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from fastsod.evaluation.selection import EvalJob
from fastsod.metrics.bootstrap import FEWEST_IMAGES, Lead, Metrics, leads
from fastsod.support.errors import InputError, name_some

TRAINED_ON_MARK = "†"
CURVE_AXES = {
    "pr": ("recall", "precision"),
    "f": ("threshold", "f"),
    "e": ("threshold", "e"),
    "roc": ("fpr", "recall"),
}


@dataclass
class Table:
    dataset: str
    metrics: Mapping[str, Metrics]  # by method
    protocol: str = ""  # how they were scored, in words
    job: EvalJob = field(default_factory=EvalJob)  # the files
    leads: dict[str, list[Lead]] = field(default_factory=dict)  # by score
    # By method and depth score: Pearson's, over images, with S. None if either is constant.
    correlations: dict[str, dict[str, float | None]] = field(default_factory=dict)
    extra_per_image: dict[str, dict[str, Sequence[float]]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.notes = list(self.job.notes)
        self.trained_on = self.job.trained_on
        self.scores = {method: metrics.compute() for method, metrics in self.metrics.items()}
        self.columns = next(iter(self.metrics.values())).scores
        self.count = int(next(iter(self.scores.values()))["count"])
        for method, seen in self.trained_on.items():
            self.notes.append(
                f"{TRAINED_ON_MARK} {method or 'This network'} was trained on {seen} of these "
                "images, so its scores are too good."
            )

    def is_best(self, method: str, key: str) -> bool:
        """Among several methods. Those that tie all are."""
        values = [scores[key] for scores in self.scores.values()]
        best = min(values) if self.columns[key].lower_is_better else max(values)
        return len(values) > 1 and self.scores[method][key] == best

    def find_leads(self, subject: str | None, resamples: int) -> None:
        if len(self.metrics) < 2 or resamples == 0 or subject not in (None, *self.metrics):
            return
        if self.count < FEWEST_IMAGES:
            self.notes.append(f"An interval needs {FEWEST_IMAGES} images or more.")
            return
        self.leads = leads(self.metrics, subject, resamples)


def check_subject(subject: str | None, jobs: Sequence[EvalJob]) -> None:
    methods = list(dict.fromkeys(method for job in jobs for method in job.methods))
    if subject not in (None, *methods):
        raise InputError(f"--lead-of must be one of {name_some(methods, most=20)}, not {subject}")
