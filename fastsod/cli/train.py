"""`fastsod train`."""

from typing import Any

import click

from fastsod.cli.common import PATH, POLARITY, Command, device_option, precision_option


@click.command(cls=Command)
@click.option(
    "--data",
    multiple=True,
    required=True,
    metavar="DIR|demo",
    help="A folder of images with masks, depth or both; or generated scenes. May be repeated.",
)
@click.option("--out", type=PATH, required=True, metavar="RUN", help="A new folder for the run.")
@click.option("--val", multiple=True, metavar="DIR", help="Scored at the end. May be repeated.")
@click.option("--model", metavar="NAME", help="dmsf-lite (default), dmsf, wgi or dmra.")
@click.option("--backbone", metavar="NAME", help="A timm model, in place of the preset's.")
@click.option(
    "--pretrained/--no-pretrained",
    default=None,
    help="Download ImageNet weights for the backbone. Default: yes, except for the demo.",
)
@click.option("--image-size", type=int, help="The network's input side. Default: the preset's.")
@click.option("--steps", type=int, help="Default: 20 passes over the data, and at least 300.")
@click.option("--minutes", type=float, help="A time limit, which the schedule is fitted to.")
@click.option("--batch-size", type=int, help="Default: 8.")
@click.option(
    "--learning-rate", type=float, help="The peak rate of the smallest layers. Default: 0.01."
)
@click.option("--seed", type=int, help="Default: 0.")
@click.option(
    "--depth-near",
    type=POLARITY,
    multiple=True,
    help="How near looks in depth maps: once for all, or once for each --data, then each --val.",
)
@device_option
@precision_option
def train(**options: Any) -> None:
    """Train a network, and leave a run folder that `predict` reads."""
    from fastsod import train as training
    from fastsod.extensions import keep_freed_memory

    given = {name: value for name, value in options.items() if value is not None}
    config = training.TrainConfig(**given)
    keep_freed_memory()
    training.train(config, click.echo)
