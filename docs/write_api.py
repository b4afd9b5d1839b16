"""Writes api.md, beside this file, from the docstrings: `python docs/write_api.py`."""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

PAGE = Path(__file__).with_name("api.md")
MODULES = ("", ".models", ".train", ".data", ".metrics", ".evaluation", ".ops", ".nn", ".graph")
# A class's other methods serve the library itself.
METHODS = {
    "Predictor": "__call__ mask cut_out estimate_depth",
    "Network": "set_image_size",
    "Augmentation": "__call__",
    "SaliencyMetrics": "update compute curves per_image reset merge across_processes state_dict "
    "load_state_dict",
    "DepthMetrics": "update compute per_image",
    "Outputs": "write",
    "NonLocalBlock": "forward",
    "WGIFusion": "forward",
}
LONGEST_LINE = 100


def _parameters(node: ast.FunctionDef | ast.ClassDef) -> list[str]:
    """As the source writes them, without their types. A record's are its fields."""
    if isinstance(node, ast.ClassDef):
        for member in node.body:
            if isinstance(member, ast.FunctionDef) and member.name == "__init__":
                return _parameters(member)
        return [
            ast.unparse(field.target) + _default(field.value)
            for field in node.body
            if isinstance(field, ast.AnnAssign)
        ]
    arguments = node.args
    named = [item.arg for item in arguments.args]
    defaults = [None] * (len(named) - len(arguments.defaults)) + list(arguments.defaults)
    words = [name + _default(value) for name, value in zip(named, defaults, strict=True)]
    if arguments.vararg or arguments.kwonlyargs:
        words.append("*" + (arguments.vararg.arg if arguments.vararg else ""))
    for item, value in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True):
        words.append(item.arg + _default(value))
    if arguments.kwarg:
        words.append(f"**{arguments.kwarg.arg}")
    return [word for word in words if word != "self"]


def _default(value: ast.expr | None) -> str:
    if value is None:
        return ""
    is_made = isinstance(value, ast.Call) and ast.unparse(value.func) == "field"
    return "=..." if is_made else f"={ast.unparse(value)}"


def _shown(constant: object) -> str:
    return repr(constant) if isinstance(constant, int | float | str) else "..."


def _as_markdown(docstring: str) -> str:
    """The items under "Args:" become a list."""
    text = re.sub(r"\n {8}", " ", docstring)
    text = re.sub(r"^Args:\n", "", text, flags=re.MULTILINE)
    text = re.sub(r"^Returns:\n +", "Returns: ", text, flags=re.MULTILINE)
    return re.sub(r"^ {4}(\w+): ", r"- `\1`: ", text, flags=re.MULTILINE)


def _entry(name: str, item: object, level: int) -> str:
    (node,) = ast.parse(textwrap.dedent(inspect.getsource(item))).body
    if not (docstring := ast.get_docstring(node)):
        raise ValueError(f"{name} is public, and has no docstring")
    call = f"{name.removesuffix('.__call__')}({', '.join(_parameters(node))})"
    constants = vars(inspect.getmodule(item))
    call = re.sub(r"(?<==)[A-Z_]{2,}\b", lambda found: _shown(constants[found[0]]), call)
    call = textwrap.fill(call, LONGEST_LINE, subsequent_indent="    ")
    code = "" if call.endswith("()") and inspect.isclass(item) else f"```text\n{call}\n```\n\n"
    return f"{'#' * level} `{name}`\n\n{code}{_as_markdown(docstring)}"


def _sections() -> Iterator[str]:
    yield "# Python API\n\nThis page is generated from the docstrings, by `docs/write_api.py`."
    seen = []
    for module in (import_module(f"fastsod{name}") for name in MODULES):
        yield f"## `{module.__name__}`"
        for name in module.__all__:
            if inspect.ismodule(item := getattr(module, name)) or item in seen:
                continue
            seen.append(item)
            yield _entry(name, item, 3)
            instance = re.split(r"(?<=[a-zI])(?=[A-Z][a-z])", name)[-1].lower()
            for method in METHODS.get(name, "").split():
                if hasattr(item, method):  # Two classes are called Outputs.
                    yield _entry(f"{instance}.{method}", getattr(item, method), 4)


def page() -> str:
    return "\n\n".join(_sections()) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
