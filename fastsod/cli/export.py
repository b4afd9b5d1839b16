"""`fastsod export`."""

from pathlib import Path

import click

from fastsod.cli.common import PATH, Command, depth_near_option, weights_option


@click.command(cls=Command)
@weights_option
@click.option("--out", type=PATH, required=True, metavar="FILE", help="A new .onnx file.")
@click.option("--int8", type=PATH, metavar="DIR", help="Quantise, calibrating on these photos.")
@click.option("--val", type=PATH, metavar="DIR", help="A dataset to measure int8's loss of S on.")
@depth_near_option
def export(
    weights: Path | None, out: Path, int8: Path | None, val: Path | None, depth_near: str
) -> None:
    """Write a network and its preprocessing as ONNX, checked in ONNX Runtime."""
    from fastsod.inference.export import export as write

    write(weights, out, int8, val, depth_near, click.echo)
