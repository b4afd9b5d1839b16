import os
import sys

# Workers share the cores, so their idle threads must not spin. OpenMP reads this as torch loads.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

import pytest
import torch

# Triton reads this when the kernels are first imported.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

# kernels/test_sanitizers.py runs the tests of the portable build on a library of its own.
if library := os.environ.get("FASTSOD_TEST_BUILD"):
    from tests.kernels.building import import_library

    sys.modules["fastsod._cpu_portable"] = import_library(library)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FASTSOD_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
