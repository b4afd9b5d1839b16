"""The readers that are ours take anything, and raise nothing but `InputError`."""

import json
from contextlib import suppress
from dataclasses import asdict, fields
from pathlib import Path

import pytest
import safetensors.torch
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from fastsod import InputError
from fastsod.data.splits import select
from fastsod.models import load_model
from fastsod.models.header import parse_header
from fastsod.models.presets import PRESETS
from fastsod.recipes import RECORD_KEYS, parse_assignment, read_recipe
from fastsod.support.weight_paths import BUNDLED_PATH
from fastsod.train.config import TrainConfig, checked
from fastsod.train.start import checked_recipe


def seeded(count):
    checks = [HealthCheck.function_scoped_fixture, HealthCheck.too_slow]
    return settings(
        derandomize=True,
        database=None,
        deadline=None,
        max_examples=count,
        suppress_health_check=checks,
    )


def spliced(*pieces):
    """Text of a format's own pieces with any others between them, or any bytes at all."""
    parts = st.lists(st.sampled_from(pieces) | st.text(max_size=3), max_size=14)
    return parts.map(lambda parts: "".join(parts).encode()) | st.binary(max_size=40)


def values(keys):
    words = st.sampled_from(
        ["dmsf", "wgi", "default", "auto", "mine.toml", "\0", "x" * 300, "\ud800"]
    )
    numbers = st.integers(-1, 300) | st.integers() | st.just(10**400) | st.floats()
    return st.recursive(
        st.none() | st.booleans() | numbers | words | st.text(max_size=4),
        lambda inner: (
            st.lists(inner, max_size=5) | st.dictionaries(st.sampled_from(keys), inner, max_size=3)
        ),
        max_leaves=6,
    )


FILES = [Path("images", name) for name in ("a.png", "a 1.png", "b,c.jpg", "é_left.png", "gt_.png")]
SETTINGS = [*(item.name for item in fields(TrainConfig)), *RECORD_KEYS, *["base", "stages"] * 8]
MODEL = json.loads(json.dumps(asdict(PRESETS["dmsf-lite"])))
HEADER_KEYS = ["format", "depth", "model", "untrained", "training", "provenance"]


@seeded(400)
@given(
    spliced(
        "a",
        "a 1",
        "b,c",
        ".png",
        "\n",
        "\r",
        ",",
        ";",
        "\t",
        " ",
        '"',
        "'",
        "/",
        "\\",
        "#",
        "\0",
        ".",
        "_gt",
    )
)
def test_split_lists(tmp_path, content):
    (tmp_path / "list.txt").write_bytes(content)
    with suppress(InputError):
        assert set() < set(select(FILES, tmp_path / "list.txt", [])) <= set(FILES)


def open_recipe(path):
    with suppress(InputError):
        recipe = checked_recipe(read_recipe(path))
        for stage in recipe.pop("stages", [{}]):
            assert TrainConfig.of({"data": "demo"} | stage | recipe).batch_size > 0


@seeded(300)
@given(
    spliced(
        "steps",
        "base",
        "format",
        "[[stages]]",
        "stages",
        " = ",
        "\n",
        '"',
        "[",
        "]",
        "{",
        "}",
        "1",
        "nan",
        ".",
        "2027-01-04",
        "wgi",
    )
)
@example(b"a = " + b"[" * 5000)
@example(b"zoom = " + b"9" * 5000)
def test_recipes_as_text(tmp_path, content):
    (tmp_path / "mine.toml").write_bytes(content)
    open_recipe(tmp_path / "mine.toml")
    with suppress(InputError):
        assert len(checked(dict([parse_assignment(content.decode(errors="replace"))]))) == 1


@seeded(600)
@given(st.dictionaries(st.sampled_from(SETTINGS), values(SETTINGS), max_size=2))
def test_recipes_as_settings(tmp_path, recipe):
    (tmp_path / "config.json").write_text(json.dumps(recipe))
    open_recipe(tmp_path / "config.json")


@seeded(400)
@given(
    st.dictionaries(
        st.sampled_from(HEADER_KEYS), values(["terms", "parents", "photos"]), max_size=1
    ),
    st.dictionaries(st.sampled_from([*MODEL, "other"]), values(["a"]), max_size=2),
    st.none() | st.integers(0, 300),
)
def test_weight_headers(changes, model_changes, length):
    text = json.dumps({"format": 2, "model": MODEL | model_changes} | changes)[:length]
    with suppress(InputError):
        header = parse_header(text, "a")
        assert parse_header(header.as_text(), "a").config == header.config


@pytest.fixture(scope="module")
def tensors():
    return safetensors.torch.load_file(BUNDLED_PATH)


@seeded(30)
@given(
    st.fixed_dictionaries(
        {},
        optional={
            "architecture": st.sampled_from(["dmsf", "wgi", "dmra"]),
            "backbone": st.sampled_from(["vgg16", "vgg19_bn", "", ".", "a:b:c", "\0"]),
            **dict.fromkeys(
                ["context_width", "fusion_width", "widest_level"],
                st.integers(1, 9) | st.just(2**16),
            ),
            **dict.fromkeys(
                ["depth_branch", "dense_context", "non_local", "late_wgi"], st.booleans()
            ),
        },
    )
)
@pytest.mark.filterwarnings("ignore:Initializing zero-element")
def test_well_formed_headers_of_other_networks(tmp_path, tensors, changes):
    header = json.dumps({"format": 2, "model": MODEL | changes})
    safetensors.torch.save_file(tensors, tmp_path / "a.safetensors", {"fastsod": header})
    with suppress(InputError):
        assert load_model(tmp_path / "a.safetensors").config.architecture == "dmsf"
