"""`fastsod recipe`."""

import click

from fastsod.cli.common import Command


@click.command(cls=Command)
@click.argument("name", required=False)
def recipe(name: str | None) -> None:
    """List the training recipes, or print one to copy and change."""
    from fastsod.recipes import SHIPPED, find_recipe

    if name is not None:
        click.echo(find_recipe(name).read_bytes(), nl=False)
        return
    width = max(map(len, SHIPPED))
    for shipped, path in SHIPPED.items():
        summary = path.read_text("utf-8").splitlines()[0].removeprefix("# ")
        click.echo(f"{shipped:{width}}  {summary}")
