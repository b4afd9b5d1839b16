"""The files that an evaluation writes."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from fastsod.data.listing import DEPTH_SUFFIXES, files_in, has_suffix
from fastsod.evaluation import records
from fastsod.evaluation.results import CURVE_AXES, Table
from fastsod.evaluation.tables import as_latex, as_markdown
from fastsod.support.errors import InputError
from fastsod.support.files import write_together

FIGURE_FORMATS = ("pdf", "png")


def _as_html(tables: Sequence[Table]) -> str:
    from fastsod.evaluation.page import as_html  # Matplotlib takes longer to import than scoring.

    return as_html(tables)


WRITERS = {
    **{"json": records.as_json, "csv": records.as_csv, "per_image": records.as_per_image_csv},
    **{"markdown": as_markdown, "latex": as_latex, "html": _as_html},
}


@dataclass(frozen=True)
class Outputs:
    """Where to write what. Paths that would harm the inputs are refused at once."""

    json: Path | None = None
    csv: Path | None = None
    per_image: Path | None = None
    markdown: Path | None = None
    latex: Path | None = None
    html: Path | None = None
    curves: Path | None = None  # a folder

    def __post_init__(self) -> None:
        taken: set[Path] = set()
        for kind, path in asdict(self).items():
            if path is None:
                continue
            option, path = f"--{kind.replace('_', '-')} {path}", Path(path)
            if path.resolve() in taken:
                raise InputError(f"{option} is where another output goes")
            taken.add(path.resolve())
            if path.exists() and path.is_dir() != (kind == "curves"):
                raise InputError(f"{option} must be a {'folder' if kind == 'curves' else 'file'}")
            if any(
                has_suffix(at, (*DEPTH_SUFFIXES, ".safetensors")) for at in (path, path.resolve())
            ):
                raise InputError(f"{option} is named like an input; choose another name")
            if path.is_dir() and any(file.stem not in CURVE_AXES for file in files_in(path)):
                raise InputError(f"{option} holds other pictures; choose a folder of its own")

    @property
    def need_each_image(self) -> bool:
        return bool(self.per_image or self.html)

    def check_spares(self, inputs: Sequence[Path]) -> None:
        """Raise if a report would take the place of one of these files."""
        read = {path.resolve() for path in inputs if path.exists()}
        for kind, path in asdict(self).items():
            target = path and Path(path, *["curves.csv"] * (kind == "curves"))
            if target and target.resolve() in read:
                raise InputError(
                    f"--{kind.replace('_', '-')} {path} is an input; choose another name"
                )

    def write(self, tables: Sequence[Table]) -> None:
        """All the reports or, if one cannot be written, none."""
        contents = {
            Path(path): text_of(tables).encode()
            for kind, text_of in WRITERS.items()
            if (path := getattr(self, kind))
        }
        if self.curves is not None:
            from fastsod.evaluation.figures import draw_curves

            contents[Path(self.curves, "curves.csv")] = records.as_curves_csv(tables).encode()
            for kind in CURVE_AXES:
                drawn = draw_curves([(table, kind) for table in tables], tables, FIGURE_FORMATS)
                paths = (Path(self.curves, f"{kind}.{suffix}") for suffix in FIGURE_FORMATS)
                contents |= zip(paths, drawn, strict=True)
        write_together(contents)
