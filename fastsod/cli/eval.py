"""`fastsod eval` and `fastsod eval-depth`."""

from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fastsod.cli.common import (
    PATH,
    Command,
    device_option,
    label_options,
    precision_option,
    sharing_the_work,
)
from fastsod.support.aliases import Record

if TYPE_CHECKING:
    from fastsod.evaluation import Table

SHARED_OPTIONS = [
    click.option(
        "--pred",
        multiple=True,
        metavar="[NAME=]DIR",
        help="A folder of maps, or a tree of METHOD/DATASET or DATASET/METHOD. May be repeated.",
    ),
    click.option(
        "--weights",
        multiple=True,
        metavar="[NAME=]RUN",
        help="A checkpoint. May be repeated; those with one NAME are runs of one method.",
    ),
    click.option(
        "--model",
        multiple=True,
        metavar="FILE.py:NAME",
        help="For weights of a network of your own. May be repeated.",
    ),
    click.option(
        "--quoted", type=PATH, metavar="FILE", help="Papers' scores as CSV, to show beside."
    ),
    click.option(
        "--gt",
        multiple=True,
        required=True,
        metavar="[NAME=]DIR",
        help="A folder of ground truth, a dataset, or a folder of either. May be repeated.",
    ),
    click.option(
        "--split",
        multiple=True,
        default=["auto"],
        metavar="FILE|all|auto",
        help="A list of the images to score; each gets a table. Default: a dataset's own lists.",
    ),
    click.option("--overlap", is_flag=True, help="Score only the images that every method has."),
    click.option("--lead-of", metavar="METHOD", help="Test this method's lead, not the best's."),
    click.option(
        "--resamples",
        type=click.IntRange(0, 100_000),
        default=2000,
        show_default=True,
        metavar="N",
        help="For the paired bootstrap; 0 for no intervals.",
    ),
    *(
        click.option(f"--{kind}", type=PATH, metavar="FILE", help=f"Write {content}.")
        for kind, content in {
            "json": "the scores and all intervals",
            "csv": "the scores",
            "per-image": "each image's scores as CSV",
            "markdown": "the tables",
            "latex": "one table of all methods and datasets",
        }.items()
    ),
    label_options(),
    device_option,
    precision_option,
]


def _shared_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(SHARED_OPTIONS):
        command = option(command)
    return command


def _taken(kind: Any, options: Record) -> Any:
    """The dataclass `kind`, from the options named after its fields, which are removed."""
    return kind(
        **{item.name: options.pop(item.name) for item in fields(kind) if item.name in options}
    )


def _run(evaluate: Callable[..., list["Table"]], role: str, options: Record) -> None:
    from fastsod.evaluation import Outputs, Selection, as_text

    with sharing_the_work() as processes:
        options["device"] = processes.own_device(options["device"])
        selection, outputs = _taken(Selection, options), _taken(Outputs, options)
        sheets = map(Path, filter(None, (options["quoted"], *options.get("by", ()))))
        outputs.check_spares([*selection.input_files(role), *sheets])
        if role == "mask":
            options["per_image"] = outputs.need_each_image
        tables = evaluate(selection, processes=processes, **options)
    if processes.leads:
        click.echo(as_text(tables))
        outputs.write(tables)


@click.command("eval", cls=Command)
@_shared_options
@click.option("--html", type=PATH, metavar="FILE", help="Write a self-contained report.")
@click.option("--curves", type=PATH, metavar="DIR", help="Write PR, F, E and ROC figures.")
@click.option(
    "--figure", type=PATH, metavar="FILE", help="Write the maps side by side: PDF or PNG."
)
@click.option("--images", multiple=True, metavar="LIST", help="For that figure, these images.")
@click.option("--wins", metavar="METHOD", help="For that figure, the five where it leads most.")
@click.option("--losses", metavar="METHOD", help="For that figure, the five where it trails most.")
@click.option(
    "--by",
    multiple=True,
    metavar="size|FILE",
    help="Score groups of images too: by object size, or by the attributes in a CSV file.",
)
@click.option(
    "--replace-depth",
    metavar="zeros|noise|estimate|RUN",
    help="Give RGB-D networks this for depth. estimate is the bundled model's.",
)
@click.option(
    "--scores",
    default="headline",
    show_default=True,
    metavar="LIST",
    help="Names and groups, as in s,mae,max_f,iou,auc; or all.",
)
@click.option("--normalise/--no-normalise", default=True, help="Stretch each map to [0, 1].")
@click.option("--matlab", is_flag=True, help="Follow Fan's MATLAB scripts, not PySODMetrics.")
@click.option("--skip-empty", is_flag=True, help="Leave out images whose mask is empty.")
def evaluate(**options: Any) -> None:
    """Score saliency maps or checkpoints against masks of the same names."""
    from fastsod import evaluation

    options["images"] = [name.strip() for names in options["images"] for name in names.split(",")]
    options["choice"] = _taken(evaluation.Choice, options)
    _run(evaluation.evaluate, "mask", options)


@click.command("eval-depth", cls=Command)
@_shared_options
@click.option(
    "--align",
    type=click.Choice(["auto", "none", "median", "scale-shift", "inverse"]),
    default="auto",
    show_default=True,
    help="auto is none where all is metric, and else scale-shift.",
)
@click.option("--min-depth", default=1e-3, show_default=True, help="Nearer truth is left out.")
@click.option("--max-depth", default=float("inf"), help="So is further truth: 10 for NYU.")
@click.option("--nyu-crop", is_flag=True, help="Score rows 45 to 470, columns 41 to 600.")
@click.option(
    "--units-per-metre",
    type=click.FloatRange(0, min_open=True),
    default=1000,
    show_default=True,
    metavar="N",
    help="In 16-bit maps.",
)
@click.option(
    "--saliency",
    "saliency_maps",
    multiple=True,
    metavar="[NAME=]DIR",
    help="The same methods' saliency maps, to correlate S with the depth scores.",
)
def evaluate_depth(**options: Any) -> None:
    """Score depth maps or DMSF-Net checkpoints against depth of the same names."""
    from fastsod import evaluation

    _run(evaluation.evaluate_depth, "depth", options)
