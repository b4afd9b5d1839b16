"""Saliency maps and checkpoints against masks."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fastsod.data.dataset import Sample, open_dataset
from fastsod.data.grey_maps import SaliencyReader
from fastsod.data.masks import Kind, Mask
from fastsod.evaluation import additions
from fastsod.evaluation.results import Table, check_subject
from fastsod.evaluation.selection import EvalJob, Maps, Selection
from fastsod.evaluation.sheets import read_attributes, read_quoted
from fastsod.metrics import SaliencyMetrics
from fastsod.metrics.bootstrap import RESAMPLES
from fastsod.support.errors import InputError, name_some, raise_problems
from fastsod.support.forks import map_in_forks
from fastsod.support.processes import ALONE, Processes
from fastsod.support.progress import progress
from fastsod.support.threads import map_in_threads

if TYPE_CHECKING:
    from fastsod.inference import Predictor
    from fastsod.inference.stand_in_depth import StandIn


def maps_of_samples(
    predictor: "Predictor", samples: Sequence[Sample], stand_in: "StandIn | None" = None
) -> Maps:
    from fastsod.inference.batching import predict_samples

    by_mask = {sample.mask: sample for sample in samples}
    return lambda masks: predict_samples(predictor, [by_mask[mask] for mask in masks], stand_in)


def network_maps(
    predictor: "Predictor", job: EvalJob, masks: Sequence[Path], stand_in: "StandIn | None" = None
) -> Maps:
    predictor.check_trained("saliency")
    layout, problems = job.layout, list[str]()
    reads_depth = predictor.facts.reads_depth and stand_in is None
    if reads_depth and "depth" not in layout.folders:
        raise InputError(
            f"these weights need depth maps, but {layout.name} has none; see --replace-depth"
        )
    dataset = open_dataset(layout, job.options, problems, reads_depth)
    paired = {sample.mask for sample in dataset.samples}
    raise_problems(problems or [f"{mask} has no photo" for mask in masks if mask not in paired])
    notes = [f"Depth: {dataset.reading.polarity.describe()}."] if reads_depth else []
    if dataset.resized:
        notes.append(f"Labels of another size than their photo: {len(dataset.resized)}.")
    job.notes += [note for note in notes if note not in job.notes]
    return maps_of_samples(predictor, dataset.samples, stand_in)


def score_maps(
    masks: Sequence[Path],
    read_mask: Callable[[Path], Mask],
    methods: Mapping[str, Maps],
    name: str,
    processes: Processes = ALONE,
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

    masks = processes.share(masks)
    sources = [maps(masks) for maps in methods.values()]
    cases, kinds = zip(masks, *sources, strict=True), []
    if all(isinstance(source, list) for source in sources):  # Files, and no running network.
        results = map_in_forks(score, list(cases), map_in_threads)
    else:
        results = map_in_threads(score, cases)
    for scored, kind in progress(results, f"Scoring {name}", len(masks)):
        kinds.append(kind)
        for own, rows in zip(metrics.values(), scored, strict=True):
            own.add(rows)
    for others in (shares := processes.gather((metrics, kinds)))[1:]:
        for method, own in shares[0][0].items():
            own.merge(others[0][method])
        shares[0][1].extend(others[1])
    return shares[0]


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


def _jobs(selection: Selection, replace_depth: str | None) -> list[EvalJob]:
    if replace_depth is None:
        return selection.jobs("mask", network_maps)
    from fastsod.inference.stand_in_depth import open_stand_in

    stand_in = open_stand_in(replace_depth, selection.device, selection.precision)
    readers = []

    def maps(predictor: "Predictor", job: EvalJob, masks: Sequence[Path]) -> Maps:
        readers.append(predictor.facts.reads_depth)
        return network_maps(predictor, job, masks, stand_in)

    jobs = selection.jobs("mask", maps)
    if not any(readers):
        raise InputError("--replace-depth needs --weights of a network that reads depth")
    for job in jobs:
        job.notes.append(f"The networks' depth was replaced by: {replace_depth}.")
    return jobs


def evaluate(
    selection: Selection,
    *,
    lead_of: str | None = None,
    resamples: int = RESAMPLES,
    per_image: bool = False,
    by: str | Sequence[str | Path] = (),
    quoted: str | Path | None = None,
    replace_depth: str | None = None,
    processes: Processes = ALONE,
    **options: Any,
) -> list[Table]:
    """A table for each dataset, as `fastsod eval` makes. `options` are `SaliencyMetrics`'s.

    Args:
        by: "size", or CSV files of attributes. Each group's table follows its dataset's.
        quoted: a CSV file of papers' scores.
        replace_depth: "zeros", "noise", "estimate", or weights that estimate depth.
    """
    SaliencyMetrics(**options)  # A mistyped score must not wait for the files to be checked.
    by = [by] if isinstance(by, str | Path) else by
    papers = {} if quoted is None else read_quoted(Path(quoted))
    jobs, tables = _jobs(selection, replace_depth), []
    check_subject(lead_of, jobs)
    sheets = [Path(item) for item in by if item != additions.BY_SIZE]
    attributes = [
        [additions.check_group_count(read_attributes(path, job), path) for path in sheets]
        for job in jobs
    ]
    for job, groupings in zip(jobs, attributes, strict=True):
        keeps = per_image or bool(by) or (len(job.methods) > 1 and resamples > 0)
        arguments = (job.truths, job.read_mask, job.methods, job.title, processes)
        metrics, kinds = score_maps(*arguments, per_image=keeps, **options)
        tables.append(whole := _table(job, metrics, kinds))
        if additions.BY_SIZE in by:
            groupings.insert(0, additions.size_groups(next(iter(metrics.values()))))
        tables += (part for groups in groupings for part in additions.parts_of(whole, groups))
    for table in tables:
        table.find_leads(lead_of, resamples)
    additions.add_quoted(tables, papers)
    return tables
