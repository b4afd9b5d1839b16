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


@click.command(cls=Command)
@click.argument("inputs", type=PATH, nargs=-1, required=True, metavar="INPUT...")
@click.option(
    "--out", type=PATH, required=True, metavar="DIR", help="Gets <stem>.png for each image."
)
@click.option(
    "--save",
    "kinds",
    type=click.Choice(["map", "mask", "cutout", "overlay", "depth"]),
    multiple=True,
    default=["map"],
    help="What to write. Default: map. If repeated, each kind gets a subfolder.",
)
@click.option("--overwrite", is_flag=True, help="Replace edited results and other files too.")
@weights_option
@model_option
@click.option("--depth", type=PATH, help="For wgi and dmra: a depth map, or a folder of them.")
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
    **options: Any,
) -> None:
    """Write a saliency map for each image or video, or each in a folder or a dataset."""
    from fastsod.inference import Predictor
    from fastsod.inference.files import predict_files
    from fastsod.native.extensions import keep_freed_memory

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
            report=click.echo,
            processes=processes,
        )
