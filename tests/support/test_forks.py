"""Each case has a process of its own, since one that has torch is never forked."""

import json
import subprocess
import sys

import numpy as np
import pytest

from tests.datasets import score_folder
from tests.pictures import picture

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere nothing is forked")
START = """
import os, signal, sys, threading, time
from fastsod.support import host
from fastsod.support.forks import map_in_forks
host.is_command, host.usable_cores = True, lambda: 3
"""


def run(script, *arguments):
    """It returns only when every worker has ended too, since they share its output."""
    command = [sys.executable, "-c", START + script, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize(
    ("setting", "workers"),
    [
        ("", 3),
        ("host.is_command = False", 0),
        ("sys.modules['torch'] = None", 0),
        ("threading.Thread(target=signal.pause, daemon=True).start()", 0),
    ],
)
def test_results_come_in_order_and_only_a_plain_command_is_forked(setting, workers):
    script = f"""{setting}
numbers, processes = zip(*map_in_forks(lambda n: (n, os.getpid()), range(203)))
print(list(numbers) == list(range(203)), len(set(processes) - {{os.getpid()}}))
"""
    assert run(script).stdout == f"True {workers}\n"


@pytest.mark.parametrize(
    ("mishap", "said"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "a worker process was killed"),
        ("os.kill(os.getppid(), signal.SIGKILL)", ""),
    ],
)
def test_a_mishap_ends_every_process(mishap, said):
    result = run(f"list(map_in_forks(lambda n: {mishap} if n == 99 else bytes(99999), range(999)))")
    assert result.returncode == (1 if said else -9)
    assert said in result.stderr


def test_forked_workers_score_as_threads_do_and_name_every_bad_file(tmp_path):
    random = np.random.default_rng(0)
    for name, size in (("masks", (9, 12)), ("maps", (6, 8))):
        (tmp_path / name).mkdir()
        for index in range(200):
            picture(random.integers(0, 256, size)).save(tmp_path / name / f"{index}.png")
    maps, masks, scores = (tmp_path / name for name in ("maps", "masks", "scores.json"))
    arguments = ["eval", "--pred", maps, "--gt", masks, "--json", scores]
    script = "from fastsod.cli import main; main()"
    assert "resized to their ground truth: 200." in run(script, *arguments).stdout
    assert json.loads(scores.read_text()) == score_folder(maps, masks)
    for index in (3, 150):
        (maps / f"{index}.png").write_bytes(b"")
    assert run(script, *arguments).stderr.count("it is empty") == 2
