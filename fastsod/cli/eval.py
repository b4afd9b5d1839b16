"""`fastsod eval`."""

from pathlib import Path

import click

from fastsod.cli.common import PATH, Command, split_option


@click.command("eval", cls=Command)
@click.option("--pred", type=PATH, required=True, metavar="DIR", help="The saliency maps.")
@click.option("--gt", type=PATH, required=True, metavar="DIR", help="The masks, or their dataset.")
@click.option("--json", "json_path", type=PATH, metavar="FILE", help="Also write the scores here.")
@split_option
def evaluate(pred: Path, gt: Path, json_path: Path | None, split: str) -> None:
    """Score saliency maps against masks of the same names."""
    from fastsod.files import write_json
    from fastsod.metrics import format_scores, score_folder

    metrics = score_folder(pred, gt, split)
    click.echo(format_scores(metrics))
    if json_path is not None:
        write_json(json_path, metrics.compute())
