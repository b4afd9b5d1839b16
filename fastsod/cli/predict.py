"""`fastsod predict`."""

from pathlib import Path
from typing import Any

import click

from fastsod.cli.common import (
    PATH,
    Command,
    device_option,
    label_options,
    model_option,
    precision_option,
    sharing_the_work,
    split_option,
    weights_option,
)
from fastsod.support.weight_paths import BUNDLED_RGBD, SHIPPED_WEIGHTS


@click.command(cls=Command)
@click.argument("inputs", type=PATH, nargs=-1, required=True, metavar="INPUT...")
@click.option(
    "--out",
    type=PATH,
    required=True,
    metavar="DIR|FILE",
    help="Gets <stem>.png for each image; or, for one, a file such as result.png.",
)
@click.option(
    "--save",
    "kinds",
    type=click.Choice(["map", "mask", "cutout", "overlay", "depth"]),
    multiple=True,
    default=["map"],
    help="What to write. Default: map. If repeated, each kind gets a subfolder.",
)
@click.option("--background", metavar="COLOUR|FILE|blur", help="What to put behind a cut-out.")
@click.option("--crop", is_flag=True, help="Trim a cut-out to its subject.")
@click.option(
    "--margin",
    type=float,
    metavar="SHARE",
    help="Crop, leaving this share of its longer side: 0.05.",
)
@click.option("--threshold", type=float, help="The saliency above which a mask is white: 0.5.")
@click.option(
    "--format",
    "formats",
    type=click.Choice(["png", "webp", "jpeg", "jpg", "mp4", "mov", "webm"], case_sensitive=False),
    multiple=True,
    help="For pictures, png by default. For videos, mp4, or mov for transparency.",
)
@click.option("--overwrite", is_flag=True, help="Replace edited results and other files too.")
@weights_option
@model_option
@click.option(
    "--depth", type=PATH, help="A depth map, or a folder of them. Default weights: `bundled-rgbd`."
)
@label_options("depth-near", "label-orientation")
@split_option
@device_option
@precision_option
@click.option(
    "--threads", type=click.IntRange(1), metavar="N", help="On a CPU. Default: every usable core."
)
def predict(
    inputs: tuple[Path, ...],
    out: Path,
    weights: Path | None,
    depth: Path | None,
    split: str,
    kinds: tuple[str, ...],
    overwrite: bool,
    threads: int | None,
    device: str,
    background: str | None,
    crop: bool,
    margin: float | None,
    threshold: float | None,
    formats: tuple[str, ...],
    **options: Any,
) -> None:
    """Write a saliency map for each image or video, or each in a folder or a dataset."""
    from fastsod.inference import Predictor
    from fastsod.inference.files import predict_files
    from fastsod.inference.predictor import read_background
    from fastsod.inference.styles import DEFAULT_MARGIN, Style, format_named
    from fastsod.native.extensions import keep_freed_memory

    if weights is None and depth is not None:
        weights = SHIPPED_WEIGHTS[BUNDLED_RGBD]
    margin = DEFAULT_MARGIN if crop and margin is None else margin
    style = Style(read_background(background), margin, threshold)
    keep_freed_memory()
    with sharing_the_work() as processes:
        predict_files(
            Predictor(weights, processes.own_device(device), threads=threads, **options),
            inputs,
            out,
            depth=depth,
            kinds=kinds,
            split=split,
            overwrite=overwrite,
            style=style,
            formats=list(map(format_named, formats)),
            report=click.echo,
            processes=processes,
        )
