import json
import re
import runpy
from pathlib import Path

import pytest

from benchmarks.gpu_table import markdown_table
from benchmarks.table import markdown_tables
from fastsod.data.demo import write_scenes
from fastsod.models import create_model, save_model

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = [
    pytest.param(code, id=page.name)
    for page in PAGES
    for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_examples_run(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_scenes(Path("runs/demo/demo/test"), 1, seed=0)
    save_model(create_model("dmsf-lite", "lcnet_035", False), "runs/demo/model.safetensors")
    exec(code, {})


def test_the_speed_table_is_the_committed_results():
    table = markdown_tables([ROOT / "benchmarks/results/cpu.json"], with_targets=False)
    assert table in (ROOT / "docs/benchmarks.md").read_text()


def test_the_gpu_table_is_the_committed_results():
    results = json.loads((ROOT / "benchmarks/results/gpu.json").read_text())
    table = markdown_table(results, with_targets=False)
    assert table in (ROOT / "docs/performance.md").read_text()


def test_the_api_reference_is_the_docstrings():
    generator = runpy.run_path(str(ROOT / "docs/write_api.py"))
    assert generator["page"]() == generator["PAGE"].read_text("utf-8")
