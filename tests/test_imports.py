import ast
import tomllib
from pathlib import Path

import fastsod

# Each may import those before it.
ORDER = [
    "support",
    "native",
    "score_rows",
    "recipes",
    "data",
    "ops",
    "metrics",
    "runtime",
    "nn",
    "graph",
    "models",
    "inference",
    "export",
    "evaluation",
    "train",
    "testing",
    "cli",
]


def test_imports_run_one_way():
    root, found = Path(fastsod.__file__).parent, set()
    for path in root.rglob("*.py"):
        own = path.relative_to(root).parts[0]
        if path.name == "__main__.py" or own == "__init__.py":
            continue
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                paths = (f"{node.module}.{name.name}".split(".") for name in node.names)
                found |= {(own, parts[1]) for parts in paths if parts[0] == "fastsod"}
    rank = {name: index for index, name in enumerate(ORDER)}
    assert ("cli", "train") in found
    assert not [pair for pair in found if rank[pair[0].removesuffix(".py")] < rank.get(pair[1], -1)]


def test_every_package_is_installed():
    root = Path(fastsod.__file__).parents[1]
    listed = tomllib.loads((root / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = (path.parent.relative_to(root) for path in root.glob("fastsod/**/__init__.py"))
    assert {".".join(folder.parts) for folder in folders} | {"fastsod.kernels"} == set(listed)
