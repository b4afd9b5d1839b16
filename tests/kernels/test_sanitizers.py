"""The tests of ops and Plans, on builds of the C++ kernels under ASan and UBSan.

One build has AVX2's shapes. The other has those of AVX-512 and its bf16 products, in whatever
instructions this processor has. Neither uses OpenMP, so the kernels' own threads are tested too.
"""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from fastsod.native.extensions import instruction_sets
from tests.kernels.building import build_module

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="it preloads GCC's libraries"),
    pytest.mark.skipif(
        not os.environ.get("FASTSOD_TEST_EVERY_BUILD"), reason="each build takes several minutes"
    ),
]

SANITIZE = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-Og", "-g1"]
VECTORS = ["-mavx2", "-mfma"] if "avx2" in instruction_sets() else []
BUILDS = {"narrow": VECTORS, "wide": [*VECTORS, "-DFASTSOD_EMULATE_AVX512BF16", "-Wno-psabi"]}


def run_op_tests(library):
    runtimes = [
        subprocess.check_output(["c++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    environment = os.environ | {
        "LD_PRELOAD": " ".join(runtimes),
        "ASAN_OPTIONS": "detect_leaks=0",  # Python itself leaks.
        "FASTSOD_TEST_BUILD": str(library),
        "OMP_NUM_THREADS": "1",
    }
    # -s, because a sanitizer's report would end the process before pytest could show it.
    chosen = "portable and not past_two_to_the_31 and not a_compiled_call"
    options = ["-qs", "-p", "no:cacheprovider", "-k", chosen]
    tests = [Path(__file__).parents[1] / name for name in ("ops", "runtime/test_kernels.py")]
    command = [sys.executable, "-m", "pytest", *options, *tests]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    libraries = [
        build_module(tmp_path_factory.mktemp(name), "cpu", *SANITIZE, *flags)
        for name, flags in BUILDS.items()
    ]
    with ThreadPoolExecutor() as pool:
        return dict(zip(BUILDS, pool.map(run_op_tests, libraries), strict=True))


@pytest.mark.parametrize("build", BUILDS)
def test_the_op_tests_pass_cleanly(runs, build):
    run = runs[build]
    assert run.returncode == 0, run.stdout[-6000:] + run.stderr[-6000:]
    assert int(re.search(r"(\d+) passed", run.stdout)[1]) > 100
