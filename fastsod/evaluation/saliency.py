"""Saliency maps and checkpoints against masks."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from fastsod.data import images
from fastsod.data.dataset import Sample, open_dataset
from fastsod.data.layout import Layout
from fastsod.errors import InputError, raise_problems
from fastsod.evaluation.results import Table, check_subject
from fastsod.evaluation.selection import Contest, Map, Maps, Selection
from fastsod.metrics import SaliencyMetrics
from fastsod.metrics.bootstrap import RESAMPLES
from fastsod.progress import progress
from fastsod.threads import map_in_threads

if TYPE_CHECKING:
    from fastsod.inference import Predictor


def read_map(source: Map) -> NDArray[Any]:
    return images.read_saliency(source) if isinstance(source, Path) else source


def maps_of_samples(predictor: "Predictor", samples: Sequence[Sample]) -> Maps:
    from fastsod.inference.batching import predict_samples

    by_mask = {sample.mask: sample for sample in samples}
    return lambda masks: predict_samples(predictor, [by_mask[mask] for mask in masks])


def network_maps(predictor: "Predictor", layout: Layout, masks: Sequence[Path]) -> Maps:
    predictor.check_trained("saliency")
    reads_depth, problems = predictor.model.reads_depth, list[str]()
    if reads_depth and "depth" not in layout.folders:
        raise InputError(f"these weights need depth maps, but {layout.name} has none")
    samples = open_dataset(layout, predictor.depth_reader.near, problems, reads_depth).samples
    paired = {sample.mask for sample in samples}
    raise_problems(problems or [f"{mask} has no photo" for mask in masks if mask not in paired])
    return maps_of_samples(predictor, samples)


def score_maps(
    masks: Sequence[Path], methods: Mapping[str, Maps], name: str, **options: Any
) -> tuple[dict[str, SaliencyMetrics], int]:
    """Each method's metrics, and how many masks had grey levels. A mask is decoded once."""
    metrics = {method: SaliencyMetrics(**options) for method in methods}
    scorer = SaliencyMetrics(**options)

    def score(case: tuple[Any, ...]) -> tuple[list[Any], bool]:
        (mask, kind), maps = images.read_mask_and_kind(case[0]), map(read_map, case[1:])
        if mask.size < 2:
            raise InputError(f"{case[0]} has one pixel, which cannot be scored")
        return [scorer.score(item, mask) for item in maps], kind == images.GREY_LEVELS

    cases = zip(masks, *(maps(masks) for maps in methods.values()), strict=True)
    grey_count = 0
    for scored, is_grey in progress(map_in_threads(score, cases), f"Scoring {name}", len(masks)):
        grey_count += is_grey
        for own, rows in zip(metrics.values(), scored, strict=True):
            own.add(rows)
    return metrics, grey_count


def _table(contest: Contest, metrics: Mapping[str, SaliencyMetrics], grey_count: int) -> Table:
    first = next(iter(metrics.values()))
    rules = "MATLAB protocol" if first.protocol.matlab else "PySODMetrics protocol"
    stretch = "maps stretched to [0, 1]" if first.protocol.normalise else "maps not stretched"
    table = Table(contest.dataset, metrics, f"{rules}, {stretch}", contest)
    if first.empty_masks:
        fate = "are left out" if first.skip_empty else "score F = 0 and stay in the averages"
        table.notes.append(f"Empty masks: {first.empty_masks}. They {fate}.")
    if grey_count:
        table.notes.append(f"Masks with grey levels: {grey_count}. They are salient above 128.")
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
    contests, tables = selection.contests("mask", network_maps), []
    check_subject(lead_of, contests)
    for contest in contests:
        keeps = per_image or (len(contest.methods) > 1 and resamples > 0)
        scored = score_maps(
            contest.truths, contest.methods, contest.dataset, per_image=keeps, **options
        )
        tables.append(_table(contest, *scored))
        tables[-1].find_leads(lead_of, resamples)
    return tables
