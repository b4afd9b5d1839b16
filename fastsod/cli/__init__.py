"""The `fastsod` command. Each subcommand imports what it needs only when it runs."""

import atexit
import gc
import sys

import click

from fastsod import __version__
from fastsod.cli.doctor import doctor
from fastsod.cli.eval import evaluate, evaluate_depth
from fastsod.cli.export import export
from fastsod.cli.import_dmra import import_dmra
from fastsod.cli.inspect import inspect
from fastsod.cli.predict import predict
from fastsod.cli.profile import profile
from fastsod.cli.recipe import recipe
from fastsod.cli.train import train
from fastsod.support import host


def _skip_last_collection() -> None:
    """Python would end by searching all of torch for garbage. Triton would call that a leak."""
    if "triton" not in sys.modules:
        gc.freeze()


@click.group(
    commands=[
        train,
        predict,
        evaluate,
        evaluate_depth,
        export,
        profile,
        inspect,
        recipe,
        import_dmra,
        doctor,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__)
def main() -> None:
    """Train, run and score salient object detectors."""
    host.is_command = True
    atexit.register(_skip_last_collection)
