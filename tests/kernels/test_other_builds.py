"""The kernels under ThreadSanitizer, and on Arm under qemu.

Neither build can load torch, so exercise.cpp drives both, and the first is the second's reference.
"""

import os
import pickle
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from benchmarks.user_networks import LinearProbe, UNet
from fastsod.runtime.step import Foreign
from tests.graph.test_generated import WIDTH, Generated
from tests.kernels.building import build_module, compile_all, kernel_sources
from tests.runtime.comparing import blueprint_of, kinds_of_steps

pytestmark = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="it uses GCC for x86-64 Linux"
)
EXERCISE = Path(__file__).with_name("exercise.cpp")
TSAN = ["-fsanitize=thread", "-Og", "-g1"]
# TSan's shadow memory clashes with the random addresses of recent Linux kernels.
FIXED_ADDRESSES = ["setarch", "-R"]
ARM_COMPILER = "aarch64-linux-gnu-g++"


@pytest.fixture(scope="module")
def checked_library(tmp_path_factory):
    return build_module(tmp_path_factory.mktemp("tsan"), "cpu", *TSAN)


def results_of(*command):
    lines = subprocess.check_output(command, text=True).splitlines()
    return [(name, np.float64(values)) for name, *values in map(str.split, lines)]


@pytest.fixture(scope="module")
def expected(checked_library):
    folder = checked_library.parent
    objects = [folder / f"{source.stem}.o" for source in kernel_sources("cpu")]
    link = compile_all(folder, [EXERCISE], *TSAN)
    subprocess.run([*link, *objects, "-o", folder / "exercise"], check=True)
    return results_of(*FIXED_ADDRESSES, folder / "exercise")  # A race gives exit status 66.


def test_no_kernel_has_a_race(expected):
    assert len({name for name, _ in expected}) > 20


def test_no_plan_has_a_race(checked_library, tmp_path):
    graphs = (blueprint_of(Generated(seed), torch.rand(1, WIDTH, 64, 10)) for seed in range(60))
    blueprints = [item for item in graphs if Foreign not in kinds_of_steps(item)]
    assert len(blueprints) > 3
    models = UNet((8, 16)), LinearProbe(112, embed_dim=48, num_heads=3, depth=1)
    blueprints += (blueprint_of(model, torch.rand(1, 3, 112, 112)) for model in models)
    (tmp_path / "blueprints").write_bytes(pickle.dumps(blueprints))
    script = """
import pickle, sys, numpy
from concurrent.futures import ThreadPoolExecutor
from tests.kernels.building import import_library
sys.modules["fastsod._cpu_portable"] = import_library(sys.argv[1])
import fastsod
from fastsod.runtime.plan import Plan
from fastsod.runtime.workspace import Workspace
def run(plan):
    workspace = Workspace(plan, list(plan.outputs), threads=3)
    workspace.inputs[0][:] = 0.5
    workspace.run()
predictor, photo = fastsod.Predictor(device="cpu"), numpy.zeros((300, 400, 3), numpy.uint8)
plans = [Plan(item, "portable", False, 3) for item in pickle.load(open(sys.argv[2], "rb"))]
predictor.cut_out(photo), [run(plan) for plan in plans]
with ThreadPoolExecutor(2) as pool:
    list(pool.map(run, [plan for plan in plans for _ in range(2)]))
    list(pool.map(predictor, [photo] * 2))
"""
    library = subprocess.check_output(["c++", "-print-file-name=libtsan.so"], text=True).strip()
    preload = ["env", f"LD_PRELOAD={library}", sys.executable]
    subprocess.run(
        [*FIXED_ADDRESSES, *preload, "-c", script, checked_library, tmp_path / "blueprints"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"FASTSOD_BACKEND": "portable", "OPENBLAS_NUM_THREADS": "1"},
        check=True,
    )


@pytest.mark.skipif(
    not (shutil.which(ARM_COMPILER) and shutil.which("qemu-aarch64")),
    reason="it needs Debian's g++-aarch64-linux-gnu and qemu-user",
)
def test_arm_gives_the_same_results(expected, tmp_path):
    flags = ["-fopenmp-simd", "-ffp-contract=fast", "-Wall", "-Werror"]
    link = compile_all(tmp_path, [*kernel_sources("cpu"), EXERCISE], *flags, compiler=ARM_COMPILER)
    subprocess.run([*link, "-static", "-o", tmp_path / "exercise"], check=True)
    actual = results_of("qemu-aarch64", tmp_path / "exercise")
    for (name, ours), (_, theirs) in zip(actual, expected, strict=True):
        # One rounding may go the other way, since Arm's multiply-add is fused.
        step = 2**-7 if name.startswith("bf16") else 1 / 255 if name == "levels" else 2e-5
        np.testing.assert_allclose(ours, theirs, atol=step * np.abs(theirs).max(), err_msg=name)
