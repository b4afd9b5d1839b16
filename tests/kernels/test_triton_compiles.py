"""The interpreter checks the Triton kernels' values. This checks that a GPU could run them."""

import itertools
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from fastsod.support.host import usable_cores

triton = pytest.importorskip("triton")
# What one block may use. Code for sm_80 is held to sm_86's limit, and sm_90 allows 227 KB.
SHARED_BYTES = {80: 101_376, 89: 101_376, 90: 232_448, 100: 232_448, 120: 101_376}
CASES = [(80, "bf16"), (89, "tf32x3"), (90, "bf16"), (120, "tf32")]
if os.environ.get("FASTSOD_TEST_EVERY_BUILD"):  # It takes several minutes.
    CASES = list(itertools.product(SHARED_BYTES, ["tf32x3", "tf32", "bf16", "fp16"]))
SOURCE = "".join(path.read_text() for path in Path(__file__).parents[2].glob("kernels/*.py"))


def compile_ahead(case):
    command = [sys.executable, Path(__file__).with_name("compile_ahead.py"), *map(str, case)]
    environment = os.environ | {"TRITON_INTERPRET": "0", "OMP_NUM_THREADS": "1"}
    output = subprocess.check_output(command, env=environment)
    return [json.loads(line) for line in output.splitlines()]


@pytest.fixture(scope="module")
def compiled():
    with ThreadPoolExecutor(usable_cores()) as pool:
        return dict(zip(CASES, pool.map(compile_ahead, CASES), strict=True))


@pytest.mark.parametrize(("capability", "precision"), CASES)
def test_every_kernel_fits_and_uses_tensor_cores(compiled, capability, precision):
    kernels = compiled[capability, precision]
    assert len({facts["kernel"] for facts in kernels}) == len(
        re.findall(r"def _\w+_kernel\(", SOURCE)
    )
    for facts in kernels:
        assert facts["shared"] <= SHARED_BYTES[capability], facts
        assert facts["tensor_cores"] == facts["multiplies"], facts


@pytest.mark.parametrize("case", CASES, ids=str)
def test_no_kernel_spills(compiled, case, request):
    if case == (80, "bf16") and triton.__version__.startswith("3.6."):
        reason = "Triton 3.6 spills 8 bytes in the attention's backward pass"
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    assert not [facts for facts in compiled[case] if facts["spilled"]]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_lengths_never_make_another_variant(compiled, case):
    """So the code that a trial checks on a small input is the code that runs on a large one."""
    kernels = compiled[case]
    kinds = {(facts["kernel"], str(facts["constants"]), facts["absent"]) for facts in kernels}
    assert len({facts["variant"] for facts in kernels}) == len(kinds) < len(kernels) / 2
