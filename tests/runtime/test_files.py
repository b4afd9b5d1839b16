"""The bundled models' Plans, and their start without torch."""

import json
import os
import random
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
from safetensors import safe_open

import fastsod
from fastsod.data.demo import write_scenes
from fastsod.inference.networks import blueprint_of, facts_of
from fastsod.models import load_model
from fastsod.runtime.files import read_blueprint
from fastsod.runtime.plan import Plan
from fastsod.support.weight_paths import BUNDLED_PATH, SHIPPED_PLANS, SHIPPED_WEIGHTS
from tests.runtime.comparing import run

BUNDLED_PLAN_PATH = SHIPPED_PLANS["bundled"]
WITHOUT_GPU = os.environ | {"CUDA_VISIBLE_DEVICES": ""}


@pytest.mark.parametrize("name", SHIPPED_PLANS)
def test_a_shipped_plan_is_what_the_weights_lower_to(name):
    """If not, run `python -m fastsod.export.bundled_plan`."""
    shipped, facts = read_blueprint(SHIPPED_PLANS[name], SHIPPED_WEIGHTS[name])
    fresh = blueprint_of(model := load_model(name))
    assert facts == facts_of(model).as_json()
    assert (list(shipped.steps), *shipped[1:]) == (list(fresh.steps), *fresh[1:])

    def assert_alike(ours, theirs):
        if isinstance(ours, np.ndarray):  # Another processor may round a product otherwise.
            np.testing.assert_allclose(ours, theirs, atol=1e-6 * np.abs(theirs).max(), strict=True)
        elif isinstance(ours, tuple):
            for pair in zip(ours, theirs, strict=True):
                assert_alike(*pair)
        else:
            assert ours == theirs

    for ours, theirs in zip(shipped.steps.values(), fresh.steps.values(), strict=True):
        assert_alike((type(ours), *vars(ours).values()), (type(theirs), *vars(theirs).values()))
    assert SHIPPED_PLANS[name].stat().st_size < SHIPPED_WEIGHTS[name].stat().st_size / 10


def places_in(nest):
    for key, item in nest.items() if isinstance(nest, dict) else enumerate(nest):
        yield nest, key
        if isinstance(item, list | dict):
            yield from places_in(item)


def test_a_damaged_plan_is_refused_or_stays_in_its_buffers(tmp_path):
    with safe_open(BUNDLED_PLAN_PATH, "np") as file:
        text, path = file.metadata()["plan"], tmp_path / "plan"
    arrays, draw, refusals = safetensors.numpy.load_file(BUNDLED_PLAN_PATH), random.Random(0), 0
    for _ in range(120):
        record = json.loads(text)
        nest, key = draw.choice(
            list(places_in([record[k] for k in ("steps", "inputs", "outputs")]))
        )
        near = [nest[key] + 1, nest[key] * 2, nest[key] - 1] if type(nest[key]) is int else []
        nest[key] = draw.choice([*near * 4, 0, -1, 2**30, 2**70, None, "3", [], 1.5])
        safetensors.numpy.save_file(arrays, path, {"plan": json.dumps(record)})
        try:
            blueprint, _ = read_blueprint(path, BUNDLED_PATH)
        except fastsod.InputError as error:
            refusals += "is damaged" in str(error)
        else:
            run(Plan(blueprint, "auto", False), [np.zeros((1, 3, 288, 288))], 2)
    assert refusals > 80
    path.write_bytes(BUNDLED_PLAN_PATH.read_bytes()[:-9])
    with pytest.raises(fastsod.InputError, match="is damaged"):
        read_blueprint(path, BUNDLED_PATH)


def test_the_bundled_models_need_neither_torch_nor_timm(tmp_path):
    write_scenes(tmp_path / "data", 3, seed=0)
    script = """
import pickle, sys, fastsod
from fastsod.cli import main
predictor = pickle.loads(pickle.dumps(fastsod.Predictor()))
for method in (predictor, predictor.cut_out, predictor.estimate_depth):
    method("data/images/0000.png")
kinds = [f"--save={kind}" for kind in ("map", "mask", "cutout", "overlay", "depth")]
main(["predict", "data/images", "--out", "out", *kinds], standalone_mode=False)
main(["eval", "--weights", "bundled", "--gt", "data"], standalone_mode=False)
with_depth = ["--depth", "data/depth", "--depth-near=bright", "--out", "out/rgbd"]
main(["predict", "data/images", *with_depth], standalone_mode=False)
assert not {"torch", "timm"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, env=WITHOUT_GPU)
    assert len(list(tmp_path.glob("out/*/*.png"))) == 18
