"""The CUDA kernels' own indexing, barriers and launches, run on the CPU by emulator/."""

import sys
from pathlib import Path

import pytest
import torch

import fastsod
from fastsod.ops import dispatch, saliency_metrics
from fastsod.ops.metrics import image_addresses
from fastsod.ops.samples import ranking_arguments
from fastsod.score_rows import Protocol
from tests.backends import Target, assert_matches_reference
from tests.kernels.building import build_module, import_library
from tests.ops.test_metrics import as_tensors
from tests.ops.test_ranking import seeded
from tests.scenes import awkward_pairs, soft_scene

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="the emulator needs glibc's coroutines"),
    pytest.mark.parametrize("order", [2, 1], ids=["threads forwards", "threads backwards"]),
]


@pytest.fixture(scope="module")
def emulated(tmp_path_factory):
    emulator = Path(__file__).with_name("emulator")
    return import_library(build_module(tmp_path_factory.mktemp("cuda"), "cuda", f"-I{emulator}"))


@pytest.mark.parametrize("trim", ["all", "unequal"])
@pytest.mark.parametrize("given", ["nothing", "valid", "valid and pairs"])
def test_ranking(emulated, order, trim, given, monkeypatch):
    # The launchers have the CPU kernels' signatures, with the stream for the thread count.
    monkeypatch.setattr(dispatch, "cpu_extension", lambda backend: emulated)
    monkeypatch.setattr(torch, "get_num_threads", lambda: order)
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: trim == "all")
    pred, depth = ranking_arguments(3, 150, 131)
    valid = torch.rand(pred.shape) < torch.tensor([0.6, 0, 1]).view(3, 1, 1, 1)
    pairs = torch.randint(150 * 131, (3, 701, 2))
    inputs = [pred, depth, valid if "valid" in given else None, pairs if "pairs" in given else None]
    # More pairs than threads, in one case.
    op = seeded(trim=trim, num_pairs=22_000 if (given, trim) == ("nothing", "all") else 1100)
    assert_matches_reference(op, inputs, Target("auto", "cpu"))


@pytest.mark.parametrize("protocol", [Protocol(), Protocol(False, False, True)], ids=str)
def test_metrics(emulated, order, protocol):
    preds, masks = as_tensors([*awkward_pairs()[::-2], *awkward_pairs()[-2:], soft_scene(90, 110)])
    with fastsod.use_backend("reference"):
        expected = saliency_metrics(preds, masks, **protocol._asdict())
    images = image_addresses(preds, masks)
    assert len(images) > 64, "more than one group of launches"
    scratch = torch.full(
        (emulated.metrics_scratch_bytes(images, protocol.weighted_f),), 171, dtype=torch.uint8
    )
    rows = torch.full_like(expected, -1)
    emulated.metrics(images, rows.data_ptr(), protocol, scratch.data_ptr(), order)
    torch.testing.assert_close(rows, expected, rtol=0, atol=1e-12, equal_nan=True)
