import json
import re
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
    table = markdown_tables([ROOT / "benchmarks/results/cpu.json"])
    assert table in (ROOT / "docs/benchmarks.md").read_text()


def test_the_gpu_table_is_the_committed_results():
    table = markdown_table(json.loads((ROOT / "benchmarks/results/gpu.json").read_text()))
    assert table in (ROOT / "docs/performance.md").read_text()
