"""`fastsod export`."""

from pathlib import Path

import click

from fastsod.cli.common import PATH, Command, label_options, model_option, weights_option
from fastsod.data import LabelOptions
from fastsod.support.host import fit_torch_to_quota


@click.command(cls=Command)
@weights_option
@model_option
@click.option("--out", type=PATH, required=True, metavar="FILE", help="A new .onnx file.")
@click.option("--int8", type=PATH, metavar="DIR", help="Quantise, calibrating on these photos.")
@click.option("--val", type=PATH, metavar="DIR", help="A dataset to measure int8's loss of S on.")
@label_options()
def export(
    weights: Path | None,
    model: str | None,
    out: Path,
    int8: Path | None,
    val: Path | None,
    **labels: str,
) -> None:
    """Write a network and its preprocessing as ONNX, checked in ONNX Runtime."""
    from fastsod.export.onnx_file import export as write

    fit_torch_to_quota()
    write(weights, out, int8, val, LabelOptions(**labels), click.echo, model)
