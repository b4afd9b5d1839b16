"""What joins the scored tables: tables for groups of images, and rows quoted from papers."""

from collections.abc import Sequence
from pathlib import Path

from fastsod.evaluation.results import QUOTED_MARK, Table
from fastsod.evaluation.sheets import Groups, Quoted
from fastsod.evaluation.trees import dataset_among
from fastsod.metrics import SaliencyMetrics
from fastsod.metrics.combined import Subset
from fastsod.support.errors import InputError, name_some

BY_SIZE = "size"
SMALL_SHARE, LARGE_SHARE = 0.1, 0.5  # of the image
MOST_GROUPS = 100


def size_groups(metrics: SaliencyMetrics) -> Groups:
    shares = metrics.object_shares()
    return {
        "small": (shares > 0) & (shares < SMALL_SHARE),
        "medium": (shares >= SMALL_SHARE) & (shares <= LARGE_SHARE),
        "large": shares > LARGE_SHARE,
    }


def check_group_count(groups: Groups, path: str | Path) -> Groups:
    if len(groups) > MOST_GROUPS:
        raise InputError(
            f"{path} makes {len(groups)} groups, and {MOST_GROUPS} is the most; leave out the "
            "columns that have a value for each image"
        )
    return groups


def parts_of(table: Table, groups: Groups) -> list[Table]:
    """A table for each group that has any image."""
    counted = next(iter(table.metrics.values())).counted()
    return [
        Table(
            f"{table.dataset}: {name}",
            {run: Subset(metrics, is_member) for run, metrics in table.each_run.items()},
            table.protocol,
            table.job,
            is_part=True,
        )
        for name, is_member in groups.items()
        if (is_member & counted).any()
    ]


def add_quoted(tables: Sequence[Table], quoted: Quoted) -> None:
    by_name, unused = {table.dataset: table for table in tables}, []
    for dataset, rows in quoted.items():
        if (name := dataset_among([dataset], list(by_name))) is None:
            unused.append(dataset)
        else:
            by_name[name].quoted |= rows
    for table in (table for table in tables if table.quoted):
        table.notes.append(f"{QUOTED_MARK} Quoted from its paper, and not scored here.")
    if unused:
        tables[-1].notes.append(f"Quoted scores not shown, having no table: {name_some(unused)}")
