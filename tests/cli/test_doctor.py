import pytest
import torch
from click.testing import CliRunner

from fastsod.cli import main
from fastsod.device import Placement
from fastsod.doctor import report
from fastsod.ops import attention_cpu, dispatch, wgi_cpu


@pytest.fixture
def small(monkeypatch):
    sizes = {"wgi": (1, 16, 8, 16, 9, 9), "attention": (1, 40, 40, 9, 9), "ranking": (1, 9, 9)}
    for name, size in sizes.items():
        monkeypatch.setitem(report.CHECKS, name, (*report.CHECKS[name][:2], size))


def doctor():
    result = CliRunner().invoke(main, ["doctor", "--device", "cpu"])
    rows = [line.split() for line in result.output.splitlines()]
    return result, {row[0]: " ".join(row[1:]) for row in reversed(rows) if row}


def test_every_kernel_is_checked_and_timed():
    result, rows = doctor()
    assert result.exit_code == 0, result.output
    assert "the C++ kernels" in result.output
    for op in dispatch.OPS:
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
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (7, 5))
    result, rows = doctor()
    assert result.exit_code == 0
    for op in dispatch.OPS:
        assert (
            rows[op]
            == "runs its reference: its kernel needs an NVIDIA GPU of compute capability 8.0+"
        )
