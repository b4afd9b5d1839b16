"""`fastsod train`."""

from pathlib import Path
from typing import Any

import click

from fastsod.cli.common import (
    PATH,
    Command,
    device_option,
    folder_options,
    given_options,
    label_options,
    precision_option,
)
from fastsod.support.host import fit_torch_to_quota


@click.command(cls=Command)
@click.option(
    "--data",
    multiple=True,
    metavar="DIR|demo",
    help="A folder of images with masks, depth or both; a folder of such folders; a split list; "
    "or generated scenes. May be repeated.",
)
@click.option("--out", type=PATH, required=True, metavar="RUN", help="A new folder for the run.")
@click.option("--val", multiple=True, metavar="DIR", help="Scored as it trains. May be repeated.")
@click.option(
    "--val-share", type=float, metavar="SHARE", help="Hold out this share of --data to score on."
)
@click.option("--allow-overlap", is_flag=True, help="Let --val hold images that --data has too.")
@click.option("--recipe", metavar="NAME|FILE", help="Settings; `fastsod recipe` lists ours.")
@click.option("--set", "assignments", multiple=True, metavar="KEY=VALUE", help="Any other setting.")
@click.option("--resume", is_flag=True, help="Continue the run in --out, or start it if new.")
@click.option(
    "--overwrite", is_flag=True, help="Replace the run in --out, once the new one has finished."
)
@click.option(
    "--init", metavar="FILE|RUN", help="Fine-tune these, `bundled`, `accurate` or `bundled-rgbd`."
)
@click.option(
    "--model",
    metavar="NAME|FILE.py:NAME",
    help="dmsf-lite (default), dmsf, wgi-lite, wgi, dmra, an ablation, or your own network.",
)
@click.option(
    "--backbone",
    metavar="NAME",
    help="In place of the preset's: a timm model, hf-hub:OWNER/NAME or local-dir:FOLDER.",
)
@click.option(
    "--backbone-weights",
    metavar="FILE|RUN",
    help="The backbone's state dict, or fastsod's weights, whose encoder is taken.",
)
@click.option(
    "--loss",
    "saliency_loss",
    multiple=True,
    metavar="NAME|FILE.py:NAME",
    help="On masks: bce (default), structure, or your own. Several are added up.",
)
@click.option("--teacher", metavar="FILE|RUN", help="Learn from these weights' maps too.")
@click.option("--teacher-model", metavar="FILE.py:NAME", help="If the teacher is your own network.")
@click.option(
    "--pretrained/--no-pretrained",
    default=None,
    help="Download the backbone's published weights. Default: yes, except for the demo.",
)
@click.option("--image-size", type=int, help="The network's input side. Default: the preset's.")
@click.option("--steps", type=int, help="Default: 20 passes over the data, and at least 300.")
@click.option("--epochs", type=float, help="Passes over the data, in place of --steps.")
@click.option("--minutes", type=float, help="A time limit, which the schedule is fitted to.")
@click.option("--batch-size", type=int, help="Over all processes and passes. Default: 8.")
@click.option(
    "--accumulate", type=int, help="Spread a batch over this many passes, to save memory."
)
@click.option(
    "--learning-rate", type=float, help="The peak rate. Default: 0.01, or less with --init."
)
@click.option("--schedule", metavar="NAME", help="linear (default), cosine, polynomial or steps.")
@click.option(
    "--layer-decay", type=float, metavar="FACTOR", help="On the rate, for each encoder stage down."
)
@click.option("--frozen-stages", type=int, help="How many of the encoder's first do not learn.")
@click.option("--adapter-rank", type=int, help="Freeze a transformer, and train low-rank adapters.")
@click.option(
    "--depth-dropout",
    type=float,
    metavar="SHARE",
    help="Give an RGB-D network zeros for this share of depth maps, and for sets without any.",
)
@click.option(
    "--depth-noise", type=float, metavar="DEVIATION", help="The most, on depth in [0, 1]."
)
@click.option(
    "--average", type=float, metavar="DECAY", help="Keep a moving average of the weights."
)
@click.option(
    "--sync-batch-norm", is_flag=True, help="Under torchrun, share BatchNorm's statistics."
)
@click.option(
    "--compile/--no-compile",
    default=None,
    help="Default: torch.compile for long runs on a GPU. --no-compile rules out CUDA graphs too.",
)
@click.option("--val-every", type=int, metavar="STEPS", help="Default: about ten times a run.")
@click.option("--save-every", type=int, metavar="STEPS", help="Beside every five minutes.")
@click.option("--seed", type=int, help="Default: 0.")
@label_options(each_source=True)
@click.option(
    "--split",
    multiple=True,
    metavar="FILE|all|auto",
    help="A list of the images to use, counted like --depth-near. auto takes a dataset's "
    "train.txt for --data, and its val.txt or test.txt for --val.",
)
@folder_options
@device_option
@precision_option
def train(out: Path, assignments: tuple[str, ...], **options: Any) -> None:
    """Train a network, and leave a run folder that `predict` reads.

    Options override the recipe.
    """
    from fastsod import train as training
    from fastsod.native.extensions import keep_freed_memory
    from fastsod.recipes import parse_assignment
    from fastsod.train.config import checked

    settings = checked(dict(map(parse_assignment, assignments))) | given_options(options)
    keep_freed_memory()
    fit_torch_to_quota()
    training.train(out, report=click.echo, **settings)
