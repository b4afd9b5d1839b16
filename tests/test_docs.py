import re
import runpy
from pathlib import Path

import pytest

from benchmarks.page import pages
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


def test_the_speed_tables_are_the_committed_results():
    for path, text in pages().items():
        assert text == path.read_text("utf-8")


def test_the_api_reference_is_the_docstrings():
    generator = runpy.run_path(str(ROOT / "docs/write_api.py"))
    assert generator["page"]() == generator["PAGE"].read_text("utf-8")
