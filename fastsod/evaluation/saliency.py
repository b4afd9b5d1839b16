"""Saliency maps and checkpoints against masks."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fastsod.data.dataset import Sample, open_dataset
from fastsod.data.grey_maps import SaliencyReader
from fastsod.data.masks import Kind, Mask
from fastsod.evaluation.results import Table, check_subject
from fastsod.evaluation.selection import EvalJob, Maps, Selection
from fastsod.metrics import SaliencyMetrics
from fastsod.metrics.bootstrap import RESAMPLES
from fastsod.support.errors import InputError, name_some, raise_problems
from fastsod.support.progress import progress
from fastsod.support.threads import map_in_threads

if TYPE_CHECKING:
    from fastsod.inference import Predictor


def maps_of_samples(predictor: "Predictor", samples: Sequence[Sample]) -> Maps:
    from fastsod.inference.batching import predict_samples

    by_mask = {sample.mask: sample for sample in samples}
    return lambda masks: predict_samples(predictor, [by_mask[mask] for mask in masks])


def network_maps(predictor: "Predictor", job: EvalJob, masks: Sequence[Path]) -> Maps:
    predictor.check_trained("saliency")
    layout, reads_depth, problems = job.layout, predictor.facts.reads_depth, list[str]()
    if reads_depth and "depth" not in layout.folders:
        raise InputError(f"these weights need depth maps, but {layout.name} has none")
    dataset = open_dataset(layout, job.options, problems, reads_depth)
    paired = {sample.mask for sample in dataset.samples}
    raise_problems(problems or [f"{mask} has no photo" for mask in masks if mask not in paired])
    notes = [f"Depth: {dataset.reading.polarity.describe()}."] if reads_depth else []
    if dataset.resized:
        notes.append(f"Labels of another size than their photo: {len(dataset.resized)}.")
    job.notes += [note for note in notes if note not in job.notes]
    return maps_of_samples(predictor, dataset.samples)


def score_maps(
    masks: Sequence[Path],
    read_mask: Callable[[Path], Mask],
    methods: Mapping[str, Maps],
    name: str,
    **options: Any,
) -> tuple[dict[str, SaliencyMetrics], list[Kind]]:
    """Each method's metrics, and each mask's kind. A mask is decoded once for all methods."""
    metrics = {method: SaliencyMetrics(**options) for method in methods}
    scorer, read_saliency = SaliencyMetrics(**options), SaliencyReader()

    def score(case: tuple[Any, ...]) -> tuple[list[Any], Kind]:
        mask, kind = read_mask(case[0])
        if mask.size < 2:
            raise InputError(f"{case[0]} has one pixel, which cannot be scored")
        maps = (read_saliency(item) if isinstance(item, Path) else item for item in case[1:])
        return [scorer.score(item, mask) for item in maps], kind

    cases = zip(masks, *(maps(masks) for maps in methods.values()), strict=True)
    kinds = []
    for scored, kind in progress(map_in_threads(score, cases), f"Scoring {name}", len(masks)):
        kinds.append(kind)
        for own, rows in zip(metrics.values(), scored, strict=True):
            own.add(rows)
    return metrics, kinds


def _table(job: EvalJob, metrics: Mapping[str, SaliencyMetrics], kinds: list[Kind]) -> Table:
    first = next(iter(metrics.values()))
    rules = "MATLAB protocol" if first.protocol.matlab else "PySODMetrics protocol"
    stretch = "maps stretched to [0, 1]" if first.protocol.normalise else "maps not stretched"
    table = Table(job.title, metrics, f"{rules}, {stretch}", job)
    if first.empty_masks:
        fate = "are left out" if first.skip_empty else "score F = 0 and stay in the averages"
        table.notes.append(f"Empty masks: {first.empty_masks}. They {fate}.")
    if count := kinds.count(Kind.GRADED) + kinds.count(Kind.FAINT):
        table.notes.append(f"Masks with grey levels: {count}. They are salient above 128.")
    if faint := [p.name for p, kind in zip(job.truths, kinds, strict=True) if kind == Kind.FAINT]:
        table.notes.append(f"Empty for having no level above 128: {name_some(faint)}")
    if job.reading.masks.has_classes and {Kind.NUMBERED, Kind.VOIDED} & {*kinds}:
        table.notes.append(f"Masks of class numbers: {job.reading.masks.describe()}.")
    return table


def evaluate(
    selection: Selection,
    *,
    lead_of: str | None = None,
    resamples: int = RESAMPLES,
    per_image: bool = False,
    **options: Any,
) -> list[Table]:
    """A table for each dataset, as `fastsod eval` makes. `options` are `SaliencyMetrics`'s."""
    SaliencyMetrics(**options)  # A mistyped score must not wait for the files to be checked.
    jobs, tables = selection.jobs("mask", network_maps), []
    check_subject(lead_of, jobs)
    for job in jobs:
        keeps = per_image or (len(job.methods) > 1 and resamples > 0)
        scored = score_maps(
            job.truths,
            job.read_mask,
            job.methods,
            job.title,
            per_image=keeps,
            **options,
        )
        tables.append(_table(job, *scored))
        tables[-1].find_leads(lead_of, resamples)
    return tables
