"""The interpreter checks the Triton kernels' values. This checks that a GPU could run them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

CONSUMER_SHARED_BYTES = 101_376


@pytest.mark.parametrize("capability", [89, 90])
def test_kernels_compile_within_shared_memory_and_use_tensor_cores(capability):
    pytest.importorskip("triton")
    script = Path(__file__).with_name("compile_ahead.py")
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    output = subprocess.check_output([sys.executable, script, str(capability)], env=environment)
    kernels = [json.loads(line) for line in output.splitlines()]
    assert len({facts["kernel"] for facts in kernels}) == 8
    for facts in kernels:
        assert facts["shared"] <= CONSUMER_SHARED_BYTES, facts
        assert facts["tensor_cores"] == facts["multiplies"], facts
        assert facts["spilled"] == 0, facts
