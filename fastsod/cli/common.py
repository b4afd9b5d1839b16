"""What the subcommands share."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from fastsod.data import POLARITIES
from fastsod.errors import FastsodError, StoppedError

PATH = click.Path(path_type=Path)
POLARITY = click.Choice(POLARITIES)

device_option = click.option(
    "--device", default="auto", show_default=True, metavar="NAME", help="auto, cpu, cuda or cuda:N."
)
precision_option = click.option(
    "--precision",
    default="auto",
    show_default=True,
    metavar="NAME",
    help="fp32, bf16, fp16, or auto: bf16 where the hardware has it.",
)
weights_option = click.option(
    "--weights", type=PATH, metavar="FILE|RUN", help="What `fastsod train` left. Default: bundled."
)
depth_near_option = click.option(
    "--depth-near",
    type=POLARITY,
    default="auto",
    show_default=True,
    help="How near looks in depth maps.",
)
split_option = click.option(
    "--split",
    default="auto",
    show_default=True,
    metavar="FILE|all|auto",
    help="A list of the images to use. auto goes by a dataset's own lists.",
)


def folder_options(command: Callable[..., None]) -> Callable[..., None]:
    for role in ("depth", "mask", "image"):
        meaning = f"A dataset's {role} folder, if its name does not say so. May be repeated."
        option = click.option(f"--{role}-folder", multiple=True, metavar="NAME", help=meaning)
        command = option(command)
    return command


def given_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those that the user typed, so that a default never overrides a recipe or a resumed run."""
    source = click.get_current_context().get_parameter_source
    return {key: value for key, value in options.items() if source(key) != ParameterSource.DEFAULT}


class Command(click.Command):
    """Ends a user's mistake in one message and a non-zero status, without a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends these quietly.
        except StoppedError as stop:
            click.echo(str(stop), err=True)
            ctx.exit(stop.exit_status)
        except (FastsodError, OSError) as error:
            raise click.ClickException(str(error)) from error
