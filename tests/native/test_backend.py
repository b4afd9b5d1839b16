import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import fastsod
from fastsod.metrics import SaliencyMetrics
from fastsod.native.backend import current_backend
from fastsod.ops import dispatch
from fastsod.ops.placement import Placement
from fastsod.ops.registry import constant_when_compiled


def test_the_switch_is_undone_after_an_error():
    with pytest.raises(KeyError), fastsod.use_backend("reference"):
        raise KeyError
    assert current_backend() == "auto"


def test_the_environment_variable_is_the_same_switch():
    code = "from fastsod.native.backend import current_backend; print(current_backend())"
    environment = os.environ | {"FASTSOD_BACKEND": "portable"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment) == b"portable\n"


def test_an_unknown_backend_is_refused():
    with (
        pytest.raises(fastsod.InputError, match="choose from auto, reference"),
        fastsod.use_backend("fast"),
    ):
        current_backend()


def test_an_unbuilt_checkout_names_the_cure(tmp_path):
    source = Path(fastsod.__file__).parent
    shutil.copytree(source, tmp_path / "fastsod", ignore=shutil.ignore_patterns("*.so"))
    (tmp_path / "csrc").mkdir()
    code = "from fastsod.native.extensions import cpu_extension; cpu_extension()"
    # -S hides the installed package.
    result = subprocess.run(
        [sys.executable, "-S", "-c", code],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=False,
    )
    assert "run `pip install -e .` there" in result.stderr


def test_a_gpu_without_a_kernel_gets_the_reference_and_a_warning(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (7, 0))
    device = torch.device("cuda", 7)
    with pytest.warns(
        UserWarning, match="stock PyTorch for tensors on cuda:7, .* compute capability 8.0"
    ):
        backend = dispatch.choose_backend(
            "wgi", SimpleNamespace(dtype=torch.float32, device=device)
        )
    assert backend == "reference"
    assert dispatch.describe_backend(device).endswith("except for wgi, attention, ranking, metrics")


@pytest.mark.parametrize(("capability", "precision"), [(9, "bf16"), (7.5, "fp16"), (6, "fp32")])
def test_each_card_gets_its_fastest_precision_and_its_kernels(capability, precision, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 9)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: divmod(10 * capability, 10))
    monkeypatch.setattr(dispatch, "cuda_extension", lambda: None)
    placement = Placement.choose("cuda:8")
    assert placement.precision == precision
    missing = dispatch.missing_gpu_kernel.__wrapped__("metrics", placement.device)
    assert (missing is None) == (capability > 7)


def test_our_mark_of_a_constant_is_torchs_own():
    marks = (constant_when_compiled, torch.compiler.assume_constant_result)
    ours, theirs = (vars(mark(lambda: 0)) for mark in marks)
    assert ours == theirs


def test_the_reference_backend_needs_no_extension_to_pool_scores(monkeypatch):
    def scores():
        metrics = SaliencyMetrics(scores="pooled_iou")
        metrics.update(np.arange(64, dtype=np.uint8).reshape(8, 8), np.tri(8, dtype=bool))
        return metrics.compute()

    expected = scores()
    monkeypatch.setattr("fastsod.score_rows.cpu_extension", pytest.fail)
    with fastsod.use_backend("reference"):
        assert scores()["pooled_iou"] == pytest.approx(expected["pooled_iou"])
