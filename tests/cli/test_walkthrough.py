"""docs/walkthrough.md, followed to the letter."""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[2] / "docs/walkthrough.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


@pytest.fixture(scope="module")
def folder(command, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("walkthrough"))
        for name, language in (("net.py", "python"), ("quoted.csv", "csv")):
            Path(name).write_text(*blocks(language))
        lines = "".join(blocks("sh")).splitlines()
        Path("said").write_text("".join(command(*shlex.split(line)[1:]) for line in lines))
    return folder


def test_the_network_learns_and_its_seeds_make_one_row(folder):
    (mean,) = re.findall(r"Ours +64 +\*?([\d.]+) ± ", (folder / "said").read_text())
    each = [json.loads((folder / f"runs/{run}/scores.json").read_text()) for run in "ab"]
    s = [scores["s"] for by_dataset in each for scores in by_dataset.values()]
    assert float(mean) == pytest.approx(sum(s) / 2, abs=1e-4)
    assert min(s) > 0.85


def test_every_artefact_is_there(folder):
    assert r"An earlier method$^\ddagger$" in (folder / "table.tex").read_text()
    assert (folder / "figure.pdf").read_bytes().startswith(b"%PDF")
    assert 'class="comparison"' in (folder / "report.html").read_text()
    assert json.loads((folder / "costs.json").read_text())["image_size"] == 64
    assert len(list((folder / "maps").iterdir())) == 64
    assert (folder / "net.onnx").stat().st_size > 100_000


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="there is no LaTeX")
def test_the_table_compiles(folder):
    source = (
        r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{table}\end{document}"
    )
    (folder / "paper.tex").write_text(source)
    subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=folder, check=True, input=b"")
    assert (folder / "paper.pdf").exists()
