"""`fastsod inspect`."""

from pathlib import Path

import click

from fastsod.cli.common import PATH, Command, depth_near_option, folder_options, split_option


@click.command(cls=Command)
@click.argument("folders", type=PATH, nargs=-1, required=True, metavar="DIR...")
@click.option("--sheet", type=PATH, metavar="FILE", help="Write a contact sheet, .png or .jpg.")
@depth_near_option
@split_option
@folder_options
def inspect(
    folders: tuple[Path, ...],
    sheet: Path | None,
    depth_near: str,
    split: str,
    **names: tuple[str, ...],
) -> None:
    """Say what datasets hold, how they will be read, and all that is wrong with them."""
    from fastsod.data import inspection

    by_role = {option.removesuffix("_folder"): given for option, given in names.items()}
    if problems := inspection.inspect(folders, depth_near, split, by_role, sheet, click.echo):
        click.echo("\n  ".join([f"Problems: {len(problems)}", *problems]))
        raise SystemExit(1)
    click.echo("No problems.")
