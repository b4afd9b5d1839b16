import csv
import json
import re
import shutil
import subprocess
from html.parser import HTMLParser

import pytest

METHOD = r"=1+1 <b>&_$x^{2}%|\input*"
IMAGE = "@<img src=x>"


@pytest.fixture(scope="module")
def out(command, scenes, tmp_path_factory):
    root = tmp_path_factory.mktemp("reports")
    for source, target in (("masks", "gt/A_1"), ("masks", f"p/{METHOD}"), ("depth", "p/_plain")):
        folder = shutil.copytree(scenes / "both" / source, root / target)
        (folder / "0000.png").rename(folder / f"{IMAGE}.png")
    kinds = ("json", "csv", "per-image", "markdown", "latex", "html", "curves")
    command(
        "eval", "--pred", root / "p", "--gt", root / "gt", *(f"--{k}={root / k}" for k in kinds)
    )
    return root


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_csv_holds_the_scores_and_no_formula(out):
    scores = json.loads((out / "json").read_text())["A_1"]["scores"]
    assert {row["method"]: float(row["s"]) for row in rows(out / "csv")} == {
        f"'{METHOD}": scores[METHOD]["s"],
        "_plain": scores["_plain"]["s"],
    }
    own = {r["image"]: float(r["mae"]) for r in rows(out / "per-image") if r["method"] == "_plain"}
    assert f"'{IMAGE}.png" in own
    assert sum(own.values()) / 10 == pytest.approx(scores["_plain"]["mae"])
    curve = [
        float(row["f"]) for row in rows(out / "curves/curves.csv") if row["method"] == "_plain"
    ]
    assert max(curve) == scores["_plain"]["max_f"]


def test_names_stay_text_in_markdown_and_latex(out):
    assert (
        r"| =1+1 \<b\>\&\_\$x^{2}%\|\\input\* | 10 | **1.0000** |" in (out / "markdown").read_text()
    )
    assert (
        r"=1+1 \textless{}b\textgreater{}\&\_\$x\textasciicircum{}\{2\}\%\textbar{}"
        r"\textbackslash{}input{*} & \textbf{1.000} &"
    ) in (out / "latex").read_text()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="there is no LaTeX")
def test_the_latex_compiles(out, tmp_path):
    table = (out / "latex").read_text()
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "a.tex").write_text(preamble + table + r"\end{document}")
    subprocess.run(["pdflatex", "-halt-on-error", "a"], cwd=tmp_path, check=True, input=b"")
    assert (tmp_path / "a.pdf").exists()


def test_the_page_is_self_contained_and_names_stay_text(out):
    parser, tags, texts = HTMLParser(), [], []
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed((out / "html").read_text())
    assert METHOD in texts
    assert not {"b", "script", "link"} & {tag for tag, _ in tags}
    sources = [attributes["src"] for tag, attributes in tags if tag == "img"]
    assert len(sources) == 2 + 2 * 6 * 2
    assert all(source.startswith("data:image/") for source in sources)
    s = sorted(float(row["s"]) for row in rows(out / "per-image") if row["method"] == "_plain")
    assert re.findall(r"S = ([\d.]+)", "".join(texts))[6:] == [f"{value:.3f}" for value in s[:6]]


def test_figures_embed_truetype_fonts(out):
    for kind in ("pr", "f", "e", "roc"):
        content = (out / "curves" / f"{kind}.pdf").read_bytes()
        assert b"/FontFile2" in content
        assert b"/Type3" not in content
