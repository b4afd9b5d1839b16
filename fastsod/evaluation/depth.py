"""Depth maps and DMSF-Net checkpoints against depth, and how their scores go with S."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fastsod.data import holes
from fastsod.data.dataset import check_headers
from fastsod.data.decoding import Values
from fastsod.data.depth import read_raw_depth
from fastsod.data.listing import DEPTH_SUFFIXES, list_files
from fastsod.data.masks import MaskReader
from fastsod.data.pairing import find_partners
from fastsod.evaluation import saliency
from fastsod.evaluation.additions import add_quoted
from fastsod.evaluation.results import Table, check_subject
from fastsod.evaluation.selection import EvalJob, Map, Maps, Selection, saved_maps
from fastsod.evaluation.sheets import read_quoted
from fastsod.evaluation.trees import find_maps
from fastsod.metrics import DepthMetrics, DepthProtocol
from fastsod.metrics.bootstrap import RESAMPLES
from fastsod.metrics.combined import mean_by_name
from fastsod.support.errors import InputError, name_some, raise_problems
from fastsod.support.processes import ALONE, Processes
from fastsod.support.progress import progress
from fastsod.support.threads import map_in_threads

if TYPE_CHECKING:
    from fastsod.inference import Predictor

RELATIVE_MAX = math.nextafter(1, 2)  # so that level 255 counts


class _NetworkDepth:
    def __init__(self, predictor: "Predictor", job: EvalJob, truths: Sequence[Path]) -> None:
        predictor.check_trained("depth")
        photos = find_partners(truths, list_files(job.layout.folders["image"]), "photo")
        self.predictor, self.photos = predictor, dict(zip(truths, photos, strict=True))
        problems: list[str] = []
        for truth, photo in self.photos.items():
            check_headers(photo, [truth], job.options.label_orientation, problems)
        raise_problems(problems)

    def __call__(self, truths: Sequence[Path]) -> Iterator[Values]:
        return (self.predictor.estimate_depth(self.photos[truth]) for truth in truths)


def _in_metres(raw: Values, units_per_metre: float) -> Values:
    return raw if raw.dtype.kind == "f" else raw / units_per_metre


def _read_estimate(source: Map, units_per_metre: float) -> tuple[Values, bool]:
    """Metres, or relative depth; and whether it is the latter."""
    if not isinstance(source, Path):
        return source, True
    raw = read_raw_depth(source)
    return (raw / 255, True) if raw.dtype == np.uint8 else (_in_metres(raw, units_per_metre), False)


def _read_truth(job: EvalJob, path: Path, units_per_metre: float) -> tuple[Values, bool]:
    """Distance, with 0 in its holes; and whether it is only relative."""
    raw = job.reading.raw_depth(path, job.photos.get(path))
    if raw.dtype == np.uint8:
        return (~raw if job.reading.polarity.near_in(raw, path) == "bright" else raw) / 255, True
    return np.where(holes.measured(raw), _in_metres(raw, units_per_metre), 0), False


def _settle_polarity(job: EvalJob) -> None:
    """The scores are ratios of distances, so they need to know which way the truth runs."""
    folders = job.layout.folders
    if job.options.depth_near == "auto":
        depths = list_files(folders["depth"], DEPTH_SUFFIXES)
        try:
            decided = job.reading.decide_polarity(depths, job.photos, folders.get("mask"))
            job.reading = replace(job.reading, polarity=decided)
        except InputError:
            if read_raw_depth(job.truths[0]).dtype == np.uint8:
                raise  # Any other truth is in units of length, however small its values.
    polarity = job.reading.polarity
    if polarity.deep == "bright" and read_raw_depth(job.truths[0]).dtype != np.uint8:
        raise InputError(
            f"near is bright in {folders['depth']}, so it holds disparity, but the scores need "
            "distances; convert it, or pass --depth-near dark if it does hold distances"
        )


def _protocol(job: EvalJob, align: str, limits: Mapping[str, Any]) -> tuple[DepthProtocol, bool]:
    """One for all of a dataset's methods, and whether its ground truth is relative."""
    first = job.truths[:1]
    _, is_relative = _read_truth(job, first[0], 1)
    sources = [source for maps in job.methods.values() for source in maps(first)]
    others = [_read_estimate(source, 1)[1] for source in sources]
    if align == "auto":
        align = "scale-shift" if is_relative or any(others) else "none"
    if is_relative and limits.get("max_depth", math.inf) == math.inf:
        limits = {**limits, "max_depth": RELATIVE_MAX}
    return DepthProtocol(align, **limits), is_relative  # type: ignore[arg-type]


def _score(
    job: EvalJob, align: str, units: float, limits: Mapping[str, Any], processes: Processes
) -> Table:
    _settle_polarity(job)
    protocol, is_relative = _protocol(job, align, limits)

    def score(case: tuple[Any, ...]) -> list[Values]:
        (truth, is_8_bit), rows = _read_truth(job, case[0], units), []
        if is_8_bit != is_relative:
            raise InputError(f"only one of {case[0]} and {job.truths[0]} is an 8-bit map")
        for method, source in zip(job.methods, case[1:], strict=True):
            estimate, _ = _read_estimate(source, units)
            try:
                rows.append(protocol.score(estimate, truth))
            except InputError as error:
                raise InputError(f"cannot score {method} against {case[0]}: {error}") from error
        return rows

    metrics = {method: DepthMetrics(protocol) for method in job.methods}
    truths = processes.share(job.truths)
    cases = zip(truths, *(maps(truths) for maps in job.methods.values()), strict=True)
    for rows in progress(map_in_threads(score, cases), f"Scoring {job.title}", len(truths)):
        for own, row in zip(metrics.values(), rows, strict=True):
            own.rows.append(row)
    for own in metrics.values():
        own.rows = [row for share in processes.gather(own.rows) for row in share]
    unit = "metres"
    if is_relative:
        unit = f"8-bit truth as distance in [0, 1], since {job.reading.polarity.describe()}"
    facts = f"{unit}, from {protocol.min_depth:g} to {protocol.max_depth:g}"
    crop = ", NYU's crop" if protocol.nyu_crop else ""
    table = Table(job.title, metrics, f"alignment {protocol.align}; {facts}{crop}", job)
    table.notes.append(f"Scored with {table.protocol}.")
    counted = next(iter(metrics.values())).counted()
    if blank := [
        truth.name for truth, counts in zip(job.truths, counted, strict=True) if not counts
    ]:
        table.notes.append(f"Left out for having no valid pixel: {name_some(blank)}")
    return table


def _pearson(a: Values, b: Values) -> float | None:
    return float(np.corrcoef(a, b)[0, 1]) if np.ptp(a) > 0 and np.ptp(b) > 0 else None


def _saliency_methods(
    job: EvalJob, folders: Mapping[str, Path]
) -> tuple[list[Path], dict[str, Maps]]:
    """The masks that go with the depth maps, and the saliency maps of the methods that have any."""
    networks = {
        name: maps.predictor
        for name, maps in job.methods.items()
        if isinstance(maps, _NetworkDepth)
        and "saliency" not in maps.predictor.facts.untrained_outputs
    }
    if folders and "mask" not in job.layout.folders:
        raise InputError(f"--saliency needs --gt to be a dataset with masks: {job.title}")
    if not (folders or networks) or "mask" not in job.layout.folders:
        return [], {}
    every_mask = list_files(job.layout.folders["mask"])
    masks = find_partners(job.truths, every_mask, "mask")
    reader = MaskReader.for_files(job.options.mask_encoding, every_mask)
    job.reading = replace(job.reading, masks=reader)
    job.photos |= {
        mask: job.photos[truth]
        for mask, truth in zip(masks, job.truths, strict=True)
        if truth in job.photos
    }
    methods = {
        name: saliency.network_maps(predictor, job, masks) for name, predictor in networks.items()
    }
    for name, folder in folders.items():
        # With one method, the two folders need not share a name.
        name = next(iter(job.methods)) if len(job.methods) == len(folders) == 1 else name
        if name not in job.methods:
            raise InputError(f"{folder} is for {name}, which has no depth; name both as NAME=DIR")
        files = find_partners(masks, list_files(folder), "prediction")
        methods[name] = saved_maps(dict(zip(masks, files, strict=True)))
    return masks, methods


def _correlate(
    table: Table, masks: Sequence[Path], methods: Mapping[str, Maps], processes: Processes
) -> None:
    scored, _ = saliency.score_maps(
        masks, table.job.read_mask, methods, table.dataset, processes, scores="s", per_image=True
    )
    for method, runs in table.job.runs_by_method(scored).items():
        s = mean_by_name([scored[run].per_image() for run in runs])["s"]
        depth = table.metrics[method]
        table.extra_per_image[method] = {"s": s.tolist()}
        table.correlations[method] = {
            key: _pearson(s[depth.counted()], values[depth.counted()])
            for key, values in depth.per_image().items()
        }


def evaluate_depth(
    selection: Selection,
    *,
    saliency_maps: Sequence[str | Path] = (),
    align: str = "auto",
    units_per_metre: float = 1000,
    lead_of: str | None = None,
    resamples: int = RESAMPLES,
    quoted: str | Path | None = None,
    processes: Processes = ALONE,
    **limits: Any,
) -> list[Table]:
    """A table for each dataset, as `fastsod eval-depth` makes. `limits` are `DepthProtocol`'s."""
    papers = {} if quoted is None else read_quoted(Path(quoted))
    jobs, tables = selection.jobs("depth", _NetworkDepth), []
    check_subject(lead_of, jobs)
    folders: dict[str, dict[str, Path]] = {job.dataset: {} for job in jobs}
    for argument in saliency_maps:
        for method, dataset, folder in find_maps(argument, "mask", list(folders), []):
            folders[dataset][method] = folder
    salient = [_saliency_methods(job, folders[job.dataset]) for job in jobs]
    for job, (masks, methods) in zip(jobs, salient, strict=True):
        tables.append(table := _score(job, align, units_per_metre, limits, processes))
        if methods:
            _correlate(table, masks, methods, processes)
        table.find_leads(lead_of, resamples)
    add_quoted(tables, papers)
    return tables
