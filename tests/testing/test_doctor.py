import pytest
import torch
from click.testing import CliRunner

from fastsod.cli import main
from fastsod.ops import dispatch
from fastsod.ops.attention import cpu as attention_cpu
from fastsod.ops.placement import Placement
from fastsod.ops.wgi import cpu as wgi_cpu
from fastsod.testing.catalogue import CATALOGUE


@pytest.fixture
def small(monkeypatch):
    for name, entry in CATALOGUE.items():
        monkeypatch.setitem(CATALOGUE, name, entry._replace(typical=entry.ragged))


def doctor():
    result = CliRunner().invoke(main, ["doctor", "--device", "cpu"])
    rows = [line.split() for line in result.output.splitlines()]
    return result, {row[0]: " ".join(row[1:]) for row in reversed(rows) if row}


def test_every_kernel_is_checked_and_timed():
    result, rows = doctor()
    assert result.exit_code == 0, result.output
    assert "the C++ kernels" in result.output
    for op in dispatch.KERNELS:
        _, kernel, reference, _, verdict = rows[op].split()
        assert min(float(kernel), float(reference)) > 0
        assert verdict == "ok"


def test_a_wrong_kernel_and_a_crash_are_named_and_the_others_still_checked(small, monkeypatch):
    forward = attention_cpu.CpuKernels.forward
    monkeypatch.setattr(attention_cpu.CpuKernels, "forward", lambda *given: forward(*given) * 1.001)
    monkeypatch.setattr(wgi_cpu.CpuKernels, "backward", lambda *_: 1 / 0)
    result, rows = doctor()
    assert result.exit_code == 1
    assert "WRONG: result 0 is off" in rows["attention"]
    assert "FAILED: ZeroDivisionError" in rows["wgi"]
    assert rows["ranking"].endswith("ok")
    assert "FASTSOD_BACKEND=reference" in rows["Error:"]


def test_an_unsupported_card_is_said_to_get_the_reference(monkeypatch):
    monkeypatch.setattr(Placement, "choose", lambda _: Placement(torch.device("cuda", 5), "fp32"))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (7, 0))
    result, rows = doctor()
    assert result.exit_code == 0
    for op, kernels in dispatch.KERNELS.items():
        cause = "its kernel needs an NVIDIA GPU" if kernels.gpu else "on a GPU, PyTorch's own"
        assert rows[op].startswith(f"runs its reference: {cause}")
