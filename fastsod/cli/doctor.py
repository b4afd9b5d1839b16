"""`fastsod doctor`."""

import click

from fastsod.cli.common import Command, device_option


@click.command(cls=Command)
@device_option
def doctor(device: str) -> None:
    """Check and time every kernel against its reference on this machine."""
    from fastsod.doctor import examine

    examine(device, click.echo)
