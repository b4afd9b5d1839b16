"""`fastsod inspect`."""

from pathlib import Path

import click

from fastsod.cli.common import PATH, Command, folder_options, label_options, split_option
from fastsod.data import LabelOptions


@click.command(cls=Command)
@click.argument("folders", type=PATH, nargs=-1, required=True, metavar="DIR...")
@click.option("--sheet", type=PATH, metavar="FILE", help="Write a contact sheet, .png or .jpg.")
@label_options()
@split_option
@folder_options
def inspect(
    folders: tuple[Path, ...],
    sheet: Path | None,
    depth_near: str,
    mask_encoding: str,
    label_orientation: str,
    split: str,
    **names: tuple[str, ...],
) -> None:
    """Say what datasets hold, how they will be read, and all that is wrong with them."""
    from fastsod.data import inspection

    by_role = {option.removesuffix("_folder"): given for option, given in names.items()}
    options = LabelOptions(depth_near, mask_encoding, label_orientation)
    if problems := inspection.inspect(folders, options, split, by_role, sheet, click.echo):
        click.echo("\n  ".join([f"Problems: {len(problems)}", *problems]))
        raise SystemExit(1)
    click.echo("No problems.")
