"""The AVX-512 build's tile shapes on any processor, in a build without OpenMP."""

import sys

import pytest

from fastsod.ops import dispatch, nonlocal_attention, wgi_fusion
from tests.backends import Target, assert_matches_reference
from tests.kernels.building import build_module
from tests.ops import test_attention, test_wgi

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it links as Linux does")
CPU = Target("auto", "cpu")


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    return build_module(
        tmp_path_factory.mktemp("wide"), "cpu", "-DFASTSOD_WIDE_VECTORS", "-pthread"
    )


@pytest.fixture(autouse=True)
def use_wide(wide, monkeypatch):
    monkeypatch.setattr(dispatch, "cpu_extension", lambda backend: wide)


@pytest.mark.parametrize("sizes", [(1, 300, 270, 4, 70), (3, 65, 33, 300, 17)], ids=str)
def test_attention_tiles(sizes):
    inputs, grad_out = test_attention.problem(*sizes)
    assert_matches_reference(nonlocal_attention, inputs, CPU, grad_out)


@pytest.mark.parametrize("sizes", [(2, 64, 8, 64, 9, 11), (1, 160, 2, 100, 5, 7)], ids=str)
def test_wgi_tiles(sizes):
    arguments, grad_out = test_wgi.problem(*sizes)
    assert_matches_reference(wgi_fusion, arguments.values(), CPU, grad_out)
