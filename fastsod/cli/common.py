"""What the subcommands share."""

import os
import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from fastsod.data import LABEL_ORIENTATIONS, MASK_ENCODINGS, POLARITIES
from fastsod.support.aliases import Record
from fastsod.support.errors import FastsodError, StoppedError
from fastsod.support.processes import ALONE, Processes, joined

PATH = click.Path(path_type=Path)
LABEL_OPTIONS = {
    "depth-near": (POLARITIES, "How near looks in depth maps."),
    "mask-encoding": (MASK_ENCODINGS, "Salient above 128, or at every class number but 0 and 255."),
    "label-orientation": (
        LABEL_ORIENTATIONS,
        "If EXIF turns a photo: whether its labels follow it as shown, or its pixels as stored.",
    ),
}
SINGLE_OPTIONS = (
    "split",
    "depth",
    "weights",
    "model",
    "depth_near",
    "mask_encoding",
    "label_orientation",
)
Decorator = Callable[[Callable[..., None]], Callable[..., None]]

device_option = click.option(
    "--device", default="auto", show_default=True, metavar="NAME", help="auto, cpu, cuda or cuda:N."
)
precision_option = click.option(
    "--precision",
    default="auto",
    show_default=True,
    metavar="NAME",
    help="fp32, bf16, fp16, or auto: the fastest that the hardware has.",
)
weights_option = click.option(
    "--weights",
    type=PATH,
    metavar="FILE|RUN",
    help="What `fastsod train` left, `accurate`, `bundled-rgbd`, or by default `bundled`.",
)
model_option = click.option(
    "--model", metavar="FILE.py:NAME", help="If the weights are of a network of your own."
)
split_option = click.option(
    "--split",
    default="auto",
    show_default=True,
    metavar="FILE|all|auto",
    help="A list of the images to use. auto goes by a dataset's own lists.",
)


@contextmanager
def sharing_the_work() -> Iterator[Processes]:
    """With torchrun's other processes, if it started this one."""
    with joined() if "TORCHELASTIC_RUN_ID" in os.environ else nullcontext(ALONE) as processes:
        yield processes


def label_options(*names: str, each_source: bool = False) -> Decorator:
    """The named options on how to read labels, or all of them."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        for name in reversed(names or LABEL_OPTIONS):
            choices, meaning = LABEL_OPTIONS[name]
            counting = " Once for all, or once for each --data, then each --val." * each_source
            command = click.option(
                f"--{name}",
                type=click.Choice(choices),
                multiple=each_source,
                default=() if each_source else "auto",
                show_default=not each_source,
                help=meaning + counting,
            )(command)
        return command

    return decorate


def folder_options(command: Callable[..., None]) -> Callable[..., None]:
    for role in ("depth", "mask", "image"):
        meaning = f"A dataset's {role} folder, if its name does not say so. May be repeated."
        option = click.option(f"--{role}-folder", multiple=True, metavar="NAME", help=meaning)
        command = option(command)
    return command


def given_options(options: Mapping[str, Any]) -> Record:
    """Those that the user typed, so that a default never overrides a recipe or a resumed run."""
    source = click.get_current_context().get_parameter_source
    return {key: value for key, value in options.items() if source(key) != ParameterSource.DEFAULT}


@contextmanager
def _ending_on_sigterm() -> Iterator[None]:
    """Unwind as for Ctrl-C, so that no partial file is left."""

    def end(number: int, _: object) -> None:
        raise SystemExit(128 + number)

    may_listen = threading.current_thread() is threading.main_thread()
    numbers = [signal.SIGTERM, signal.SIGHUP] * may_listen
    # A signal that is ignored, as under nohup, stays so.
    taken = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    try:
        for number in taken:
            signal.signal(number, end)
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)


class Command(click.Command):
    """Ends a user's mistake in one message and a non-zero status, without a traceback."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # Given twice, these look as if both counted, but click would keep only the last.
        for option in self.params:
            if option.name in SINGLE_OPTIONS and not option.multiple:
                flag = option.opts[0]
                if sum(word.partition("=")[0] == flag for word in args) > 1:
                    raise click.UsageError(f"give {flag} once, and run again for the other", ctx)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with _ending_on_sigterm():
                return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends these quietly.
        except StoppedError as stop:
            click.echo(str(stop), err=True)
            ctx.exit(stop.exit_status)
        except (FastsodError, OSError) as error:
            raise click.ClickException(str(error)) from error
