"""`fastsod profile`."""

from pathlib import Path

import click

from fastsod.cli.common import PATH, Command, device_option, precision_option, weights_option
from fastsod.support.errors import InputError
from fastsod.support.files import json_text, write_atomically
from fastsod.support.host import fit_torch_to_quota
from fastsod.support.user_code import is_reference


@click.command(cls=Command)
@click.option("--model", metavar="NAME|FILE.py:NAME", help="A preset, or a network of your own.")
@weights_option
@click.option("--backbone", metavar="NAME", help="In place of a preset's.")
@click.option("--image-size", type=int, help="Default: that of the weights or the preset, or 256.")
@click.option(
    "--batch-size",
    type=click.IntRange(1, 4096),
    default=16,
    show_default=True,
    help="For throughput.",
)
@click.option(
    "--seconds", type=click.FloatRange(0, 600), default=1, show_default=True, help="For each time."
)
@click.option("--json", type=PATH, metavar="FILE", help="Write the figures to a .json file too.")
@device_option
@precision_option
def profile(
    model: str | None,
    weights: Path | None,
    backbone: str | None,
    image_size: int | None,
    batch_size: int,
    seconds: float,
    json: Path | None,
    device: str,
    precision: str,
) -> None:
    """Measure a network's parameters, MACs, latency, throughput and peak memory."""
    from fastsod.inference import Predictor
    from fastsod.models import create_model
    from fastsod.models.own import build_own
    from fastsod.testing import profile as profiling

    is_preset = model is not None and not is_reference(model)
    if (is_preset and weights) or (backbone and not is_preset):
        raise InputError("give a preset as --model, perhaps with --backbone, or else --weights")
    if json and json.exists() and b'"macs"' not in json.read_bytes():
        raise InputError(f"--json {json} is not an earlier profile; choose another name")
    fit_torch_to_quota()
    if model is None or weights is not None:
        predictor = Predictor(weights, device, precision, model=model, image_size=image_size)
    elif is_preset:
        predictor = Predictor(
            create_model(model, backbone, False, image_size=image_size), device, precision
        )
    else:
        predictor = Predictor(build_own(model, image_size), device, precision)
    figures = profiling.measure(predictor, batch_size, seconds)
    figures["network"] = model or figures["network"]
    click.echo(profiling.as_text(figures))
    if json:
        write_atomically(json, json_text(figures).encode())
