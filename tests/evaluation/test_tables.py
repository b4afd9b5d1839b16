"""Runs, groups of images, quoted rows, the field's table and the qualitative figure."""

import json
import shutil
from statistics import fmean, stdev

import numpy as np
import pytest
from PIL import Image

from fastsod.data.demo import write_scenes
from fastsod.evaluation import Choice, Selection, evaluate
from tests.runs import launch


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Datasets A and B, and maps whose names say how much noise they have. 90 lacks B."""
    root, random = tmp_path_factory.mktemp("paper"), np.random.default_rng(0)
    for seed, dataset in enumerate("AB"):
        write_scenes(root / "gt" / dataset, 12, seed)
        for noise in (20, 22, 60, 62, 90)[: 5 - seed]:
            (folder := root / str(noise) / dataset).mkdir(parents=True)
            for mask in (root / "gt" / dataset / "masks").iterdir():
                noisy = np.asarray(Image.open(mask)) + random.normal(0, noise, (128, 128))
                Image.fromarray(noisy.clip(0, 255).astype(np.uint8)).save(folder / mask.name)
    return root


def table_of(root, *named, **options):
    pred = [f"{name}={root / str(noise)}" for name, noise in named]
    return evaluate(Selection([root / "gt/A"], pred), scores="paper", **options)


def test_runs_give_their_mean_and_deviation(root, command, tmp_path):
    alone = [table_of(root, ("x", noise))[0].scores["x"]["max_f"] for noise in (20, 60, 90)]
    runs = [f"--pred=x={root / str(noise)}" for noise in (20, 60, 90)]
    said = command(
        "eval", *runs, "--gt", root / "gt/A", "--json", tmp_path / "a", "--curves", tmp_path / "c"
    )
    scores = json.loads((tmp_path / "a").read_text())
    assert [scores["max_f"], scores["std_max_f"]] == pytest.approx([fmean(alone), stdev(alone)])
    assert scores["runs"] == 3
    assert f"{fmean(alone):.4f} ± {stdev(alone):.4f}" in said


@pytest.mark.parametrize(
    ("ours", "theirs", "verdict"),
    [
        ([20], [60], "1 run"),
        ([20, 22], [60, 62], "yes"),
        ([20, 60], [22, 62], "no"),
        ([20, 62], [60], "no"),
    ],
)
def test_a_lead_is_clear_only_beyond_the_spread_of_runs(root, ours, theirs, verdict):
    (table,) = table_of(
        root, *(("a", noise) for noise in ours), *(("b", noise) for noise in theirs)
    )
    assert table.verdict(table.leads["mae"][0]) == verdict


def test_a_group_scores_as_its_images_alone_would(root, tmp_path):
    rows = [f"{n:04}.jpg,{'yes' if n < 5 else ''},{'in' if n % 2 else 'out'}" for n in range(11)]
    sheet = tmp_path / "a.csv"
    sheet.write_text("\r\n".join(["Image,blurred,place", *rows, ",,"]), encoding="utf-8-sig")
    whole, *parts = table_of(root, ("x", 60), by=["size", sheet])
    counts = {part.dataset: part.count for part in parts}
    masks = sorted((root / "gt/A/masks").iterdir())
    small = sum(np.asarray(Image.open(mask)).mean() < 25.5 for mask in masks)
    assert counts == {
        **{"A: small": small, "A: medium": 12 - small},
        **{"A: blurred": 5, "A: place in": 5, "A: place out": 6},
    }
    assert "0011.png" in whole.notes[-1]
    (listed := tmp_path / "five.txt").write_text("\n".join(mask.stem for mask in masks[:5]))
    selection = Selection([root / "gt/A"], [f"x={root / '60'}"], split=str(listed))
    assert parts[2].scores["x"] == pytest.approx(evaluate(selection, scores="paper")[0].scores["x"])


def test_the_fields_table_marks_three_quotes_and_leaves_gaps(root, command, tmp_path):
    (quoted := tmp_path / "q.csv").write_text("Method,Dataset,S,mae\nOld,a,0.999,-\nOld,C,0.5,0.1")
    maps = [f"--pred=n{noise}={root / str(noise)}" for noise in (20, 60, 90)]
    files = ["--quoted", quoted, "--latex", tmp_path / "t", "--markdown", tmp_path / "m"]
    said = command("eval", *maps, "--gt", root / "gt", "--scores=s,mae", *files)
    assert "having no table: C" in said
    lines = (line.split(" & ") for line in (tmp_path / "t").read_text().splitlines())
    rows = {name: [cell.partition("{")[0].strip(" \\") for cell in cells] for name, *cells in lines}
    assert rows[""] == ["multicolumn"] * 2
    assert rows[r"Old$^\ddagger$"] == ["textbf", "--", "--", "--"]
    assert rows["n20"] == ["underline", "textbf", "textbf", "textbf"]
    assert rows["n60"] == ["textit", "underline", "underline", "underline"]
    assert rows["n90"][1:] == ["textit", "--", "--"]
    assert "| Old‡ | **0.999** | – | – | – |" in (tmp_path / "m").read_text()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("method;dataset;s\na;A;0,9", "separated by commas"),
        ("method,dataset,smeasure\na,A,0.9", "not a score's key"),
        ("method,dataset,s\na,A,91.2", "percentages as fractions"),
        ("method,dataset,s\na,A,good", "not a number"),
        ("method,dataset,s\na,A,0,9", "more cells than headings"),
        ("method,dataset,s\na,A,0.9\na,A,0.8", "twice"),
    ],
)
def test_a_bad_sheet_is_explained(root, command, tmp_path, text, message):
    (quoted := tmp_path / "q.csv").write_text(text)
    command("eval", "--pred", root / "20", "--gt", root / "gt", "--quoted", quoted, fails=message)


def test_the_figure_shows_the_images_that_were_asked_for(root, command, tmp_path):
    tables = table_of(root, ("a", 20), ("b", 60))
    s = {name: metrics.per_image()["s"] for name, metrics in tables[0].metrics.items()}
    order = np.argsort(s["b"] - s["a"]).tolist()
    for choice, expected in [
        (Choice(), order[:5]),
        (Choice(losses="a"), order[::-1][:5]),
        (Choice(images=["0003", "A/0001.png"]), [3, 1]),
    ]:
        assert [case.index_of_image for case in choice.cases(tables)] == expected
    options = ["eval", "--pred", root / "20", "--gt", root / "gt/A", "--figure"]
    for _ in range(2):
        command(*options, tmp_path / "a.png", "--images=0003,0001")
    width, height = Image.open(tmp_path / "a.png").size
    assert 1.7 < width / height < 2.1  # photo, depth, truth and one map, in two rows
    command(*options, tmp_path / "a.png", "--images=cat", fails="no dataset has such an image")
    photo = shutil.copy(root / "gt/A/images/0000.png", tmp_path)
    command(*options, photo, fails="not an earlier figure")


@pytest.mark.parametrize("stand_in", ["zeros", "noise", "estimate"])
def test_depth_can_be_replaced(rgbd_run, scenes, stand_in):
    def mae(dataset, **options):
        selection = Selection([scenes / dataset], weights=[f"x={rgbd_run}"])
        return evaluate(selection, **options)[0].scores["x"]["mae"]

    assert (
        mae("masks", replace_depth=stand_in) == mae("both", replace_depth=stand_in) != mae("both")
    )


def test_replacing_depth_needs_a_network_that_reads_it(command, scenes):
    options = ("--weights=bundled", "--gt", scenes / "both", "--replace-depth=zeros")
    command("eval", *options, fails="a network that reads depth")


def test_two_processes_predict_and_score_as_one(root, command, tmp_path):
    (odd := tmp_path / "odd.txt").write_text("\n".join(f"{n:04}" for n in range(11)))
    for name, run in (("one", command), ("two", lambda *words: launch("fastsod", *words))):
        out = tmp_path / name
        said = run("predict", root / "gt/A", "--split", odd, "--out", out / "maps")
        assert said.count("Wrote results for 11 of 11") == 1
        options = [
            "--weights=bundled",
            "--pred",
            root / "20",
            "--gt",
            root / "gt/A",
            "--split",
            odd,
        ]
        (out / "said").write_text(run("eval", *options, "--per-image", out / "each.csv"))
    for file in (path for path in (tmp_path / "one").rglob("*") if path.is_file()):
        assert (
            file.read_bytes()
            == (tmp_path / "two" / file.relative_to(tmp_path / "one")).read_bytes()
        )
