"""`fastsod import-dmra`."""

from pathlib import Path

import click

from fastsod.cli.common import PATH, Command
from fastsod.support.errors import InputError


@click.command("import-dmra", cls=Command)
@click.argument("files", type=PATH, nargs=-1, required=True, metavar="DIR|FILE...")
@click.option("--out", type=PATH, required=True, metavar="FILE", help="A new .safetensors file.")
@click.option(
    "--running-statistics",
    is_flag=True,
    help="Predict with BatchNorm's stored statistics. DMRA's own script uses each image's.",
)
@click.option("--align-corners", is_flag=True, help="Upsample as PyTorch 0.3 did.")
def import_dmra(
    files: tuple[Path, ...], out: Path, running_statistics: bool, align_corners: bool
) -> None:
    """Turn the three .pth files of DMRA's release into one weight file."""
    from fastsod.models import dmra_import, save_model

    if out.exists():
        raise InputError(f"{out} already exists; choose another --out")
    model = dmra_import.import_dmra(files, not running_statistics, align_corners)
    out.parent.mkdir(parents=True, exist_ok=True)
    save_model(model, out)
    click.echo(f"Wrote {out}")
