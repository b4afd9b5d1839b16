"""`fastsod doctor`."""

import click

from fastsod.cli.common import Command, device_option
from fastsod.support.host import fit_torch_to_quota


@click.command(cls=Command)
@device_option
def doctor(device: str) -> None:
    """Check and time every kernel against its reference on this machine."""
    from fastsod.testing.doctor import examine

    fit_torch_to_quota()
    examine(device, click.echo)
