"""`fastsod predict`."""

from pathlib import Path

import click

from fastsod.cli.common import (
    PATH,
    Command,
    device_option,
    label_options,
    precision_option,
    split_option,
    weights_option,
)
from fastsod.support.host import fit_torch_to_quota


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
@click.option("--depth", type=PATH, help="For wgi and dmra: a depth map, or a folder of them.")
@label_options("depth-near", "label-orientation")
@split_option
@device_option
@precision_option
def predict(
    inputs: tuple[Path, ...],
    out: Path,
    weights: Path | None,
    depth: Path | None,
    split: str,
    kinds: tuple[str, ...],
    overwrite: bool,
    **options: str,
) -> None:
    """Write a saliency map for each image or video, or each in a folder or a dataset."""
    from fastsod.inference import Predictor
    from fastsod.inference.files import predict_files
    from fastsod.native.extensions import keep_freed_memory

    keep_freed_memory()
    fit_torch_to_quota()
    predictor = Predictor(weights, **options)
    predict_files(
        predictor,
        inputs,
        out,
        depth=depth,
        kinds=kinds,
        split=split,
        overwrite=overwrite,
        report=click.echo,
    )
