"""What scoring one dataset gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from fastsod.evaluation.selection import EvalJob
from fastsod.metrics import SaliencyMetrics
from fastsod.metrics.bootstrap import FEWEST_IMAGES, Lead, leads
from fastsod.metrics.combined import Metrics, Runs, mean_by_name
from fastsod.metrics.scores import Values
from fastsod.support.errors import InputError, name_some

TRAINED_ON_MARK, QUOTED_MARK = "†", "‡"
CURVE_AXES = {
    "pr": ("recall", "precision"),
    "f": ("threshold", "f"),
    "e": ("threshold", "e"),
    "roc": ("fpr", "recall"),
}


@dataclass
class Table:
    """One dataset's results. `scores` holds them by method, and then by the score's name."""

    dataset: str
    metrics: Mapping[str, Metrics]  # by run; afterwards by method, and `each_run` has these
    protocol: str = ""  # how they were scored, in words
    job: EvalJob = field(default_factory=EvalJob)  # the files
    leads: dict[str, list[Lead]] = field(default_factory=dict)  # by score
    # By method and depth score: Pearson's, over images, with S. None if either is constant.
    correlations: dict[str, dict[str, float | None]] = field(default_factory=dict)
    extra_per_image: dict[str, dict[str, Sequence[float]]] = field(default_factory=dict)
    quoted: dict[str, dict[str, float]] = field(default_factory=dict)  # by method, from papers
    is_part: bool = False  # of the table before it, which has all of the dataset's images

    def __post_init__(self) -> None:
        self.notes = [] if self.is_part else list(self.job.notes)
        self.each_run, self.metrics = self.metrics, {}
        self.trained_on: dict[str, int] = {}
        for method, names in self.job.runs_by_method(self.each_run).items():
            runs = [self.each_run[name] for name in names]
            self.metrics[method] = Runs(runs) if runs[1:] else runs[0]
            if seen := max(self.job.trained_on.get(name, 0) for name in names):
                self.trained_on[method] = seen
        several = {name: item for name, item in self.metrics.items() if isinstance(item, Runs)}
        self.deviations = {method: item.deviations() for method, item in several.items()}
        self.run_counts = {method: len(item.runs) for method, item in several.items()}
        self.scores = {method: metrics.compute() for method, metrics in self.metrics.items()}
        self.columns = next(iter(self.metrics.values())).scores
        self.count = int(next(iter(self.scores.values()))["count"])
        for method, seen in () if self.is_part else self.trained_on.items():
            self.notes.append(
                f"{TRAINED_ON_MARK} {method or 'This network'} was trained on {seen} of these "
                "images, so its scores are too good."
            )

    def curves(self, method: str) -> dict[str, Values]:
        runs = [self.each_run[name] for name in self.job.runs_by_method(self.each_run)[method]]
        return mean_by_name([run.curves() for run in runs if isinstance(run, SaliencyMetrics)])

    def rank(self, value: float, key: str, decimals: int) -> int | None:
        """From 0, among several methods' values as they are printed. Those that tie share one."""
        values = [own[key] for own in (*self.scores.values(), *self.quoted.values()) if key in own]
        printed = {round(item, decimals) for item in values}
        order = sorted(printed, reverse=not self.columns[key].lower_is_better)
        return order.index(round(value, decimals)) if len(values) > 1 else None

    def verdict(self, lead: Lead) -> str:
        if lead.low <= 0 <= lead.high:
            return "no"
        return "yes" if self.run_counts.keys() & {lead.method, lead.rival} else "1 run"

    def find_leads(self, subject: str | None, resamples: int) -> None:
        if len(self.metrics) < 2 or resamples == 0 or subject not in (None, *self.metrics):
            return
        if self.count < FEWEST_IMAGES:
            self.notes.append(f"An interval needs {FEWEST_IMAGES} images or more.")
            return
        self.leads = leads(self.metrics, subject, resamples)


def check_subject(subject: str | None, jobs: Sequence[EvalJob]) -> None:
    methods = list(
        dict.fromkeys(method for job in jobs for method in job.runs_by_method(job.methods))
    )
    if subject not in (None, *methods):
        raise InputError(f"--lead-of must be one of {name_some(methods, most=20)}, not {subject}")
