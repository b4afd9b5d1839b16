"""What the subcommands share."""

from pathlib import Path
from typing import Any

import click

from fastsod.errors import FastsodError

PATH = click.Path(path_type=Path)
POLARITY = click.Choice(["auto", "bright", "dark"])

device_option = click.option(
    "--device", default="auto", show_default=True, metavar="NAME", help="auto, cpu, cuda or cuda:N."
)
precision_option = click.option(
    "--precision",
    default="auto",
    show_default=True,
    metavar="NAME",
    help="fp32, bf16, or auto: bf16 where the hardware has it.",
)


class Command(click.Command):
    """Ends a user's mistake in one message and a non-zero status, without a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends these quietly.
        except (FastsodError, OSError) as error:
            raise click.ClickException(str(error)) from error
