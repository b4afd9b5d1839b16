"""The files that an evaluation writes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fastsod.data.listing import DEPTH_SUFFIXES, files_in, has_suffix
from fastsod.evaluation import records
from fastsod.evaluation.comparison import CREATOR, Choice, draw_comparison
from fastsod.evaluation.latex import as_latex
from fastsod.evaluation.results import CURVE_AXES, Table
from fastsod.evaluation.tables import as_markdown
from fastsod.support.errors import InputError
from fastsod.support.files import write_together

FIGURE_FORMATS = ("pdf", "png")


WRITERS = {
    **{"json": records.as_json, "csv": records.as_csv, "per_image": records.as_per_image_csv},
    **{"markdown": as_markdown, "latex": as_latex},
}


def _is_free_for_a_figure(path: Path) -> bool:
    """A figure is a picture like the inputs, so only an earlier figure is replaced."""
    return not path.exists() or CREATOR.encode() in path.read_bytes()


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
    figure: Path | None = None  # the qualitative one, as PDF or PNG
    choice: Choice = field(default_factory=Choice)  # of that figure's images

    def _paths(self) -> dict[str, Path]:
        named = {name: path for name, path in vars(self).items() if name != "choice"}
        return {name: Path(path) for name, path in named.items() if path is not None}

    def __post_init__(self) -> None:
        taken: set[Path] = set()
        if self.choice and not (self.figure or self.html):
            raise InputError("--images, --wins and --losses are for --figure or --html")
        for kind, path in self._paths().items():
            option = f"--{kind.replace('_', '-')} {path}"
            if path.resolve() in taken:
                raise InputError(f"{option} is where another output goes")
            taken.add(path.resolve())
            if path.exists() and path.is_dir() != (kind == "curves"):
                raise InputError(f"{option} must be a {'folder' if kind == 'curves' else 'file'}")
            if kind == "figure":
                if path.suffix.lower()[1:] not in FIGURE_FORMATS:
                    raise InputError(f"{option} must end in .pdf or .png")
                if not _is_free_for_a_figure(path):
                    raise InputError(f"{option} is not an earlier figure; choose another name")
            elif any(
                has_suffix(at, (*DEPTH_SUFFIXES, ".safetensors")) for at in (path, path.resolve())
            ):
                raise InputError(f"{option} is named like an input; choose another name")
            if path.is_dir() and any(file.stem not in CURVE_AXES for file in files_in(path)):
                raise InputError(f"{option} holds other pictures; choose a folder of its own")

    @property
    def need_each_image(self) -> bool:
        return bool(self.per_image or self.html or self.figure)

    def check_spares(self, inputs: Sequence[Path]) -> None:
        """Raise if a report would take the place of one of these files."""
        read = {path.resolve() for path in inputs if path.exists()}
        for kind, path in self._paths().items():
            if Path(path, *["curves.csv"] * (kind == "curves")).resolve() in read:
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
        if self.html is not None:
            from fastsod.evaluation.page import as_html  # Matplotlib is slow to import.

            contents[Path(self.html)] = as_html(tables, self.choice).encode()
        tables = [table for table in tables if not table.is_part]
        if self.figure is not None:
            kind = Path(self.figure).suffix.lower()[1:]
            contents[Path(self.figure)] = draw_comparison(tables, self.choice, kind)
        if self.curves is not None:
            from fastsod.evaluation.figures import draw_curves

            contents[Path(self.curves, "curves.csv")] = records.as_curves_csv(tables).encode()
            for kind in CURVE_AXES:
                drawn = draw_curves([(table, kind) for table in tables], tables, FIGURE_FORMATS)
                paths = (Path(self.curves, f"{kind}.{suffix}") for suffix in FIGURE_FORMATS)
                contents |= zip(paths, drawn, strict=True)
        write_together(contents)
