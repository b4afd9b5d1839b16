"""The emulator checks the CUDA kernels' values. This checks how they compile."""

import os
import re
import shutil
import subprocess

import pytest

from tests.kernels.building import CSRC

NVCC = shutil.which(os.environ.get("NVCC", "nvcc"))


@pytest.mark.skipif(NVCC is None, reason="there is no nvcc")
@pytest.mark.parametrize("capability", [75, 90, 120])
@pytest.mark.parametrize("source", sorted(CSRC.glob("cuda/*.cu")), ids=lambda path: path.stem)
def test_no_kernel_spills(source, capability, tmp_path):
    if f"sm_{capability}" not in subprocess.check_output([NVCC, "--list-gpu-code"], text=True):
        pytest.skip("this nvcc is older than that GPU")
    options = ["-std=c++17", "-O3", f"-I{CSRC}", f"-arch=sm_{capability}", "-cubin", "-Xptxas=-v"]
    command = [NVCC, *options, source, "-o", tmp_path / "kernels.cubin"]
    report = subprocess.check_output(command, stderr=subprocess.STDOUT, text=True)
    spills = re.findall(r"(\d+) bytes spill stores", report)
    assert len(spills) >= source.read_text().count("__global__") > 0
    assert set(spills) == {"0"}, report
