"""The library in other people's processes: quotas, forks, threads and copies."""

import copy
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.nn.utils import prune

import fastsod
from fastsod.metrics import SaliencyMetrics
from fastsod.models import load_model
from fastsod.support import host, progress
from fastsod.support.processes import Processes
from fastsod.train.config import TrainConfig
from fastsod.train.updates import _cache_bytes

PHOTO = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8).repeat(9, 0).repeat(9, 1)
CONTAINERS = {
    "version 2": ("0::/", {"cpu.max": "100000 100000", "memory.max": "400000000"}),
    "a parent's limits": (
        "0::/pod/app",
        {
            "pod/cpu.max": "50000 100000",
            "pod/memory.max": "400000000",
            "pod/app/cpu.max": "max 100000",
        },
    ),
    "version 1": (
        "4:memory:/docker/a\n3:cpu,cpuacct:/docker/a",
        {
            "cpu/cpu.cfs_quota_us": "100000",
            "cpu/cpu.cfs_period_us": "100000",
            "memory/memory.limit_in_bytes": "400000000",
        },
    ),
}


@pytest.fixture(params=CONTAINERS)
def container(request, tmp_path, monkeypatch):
    membership, files = CONTAINERS[request.param]
    for name, text in {"own": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(host, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(host, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    threads = torch.get_num_threads()
    host._core_quota.cache_clear()
    yield
    host._core_quota.cache_clear()
    torch.set_num_threads(threads)


def test_the_cache_and_the_threads_follow_a_containers_quota(container):
    torch.set_num_threads(4)
    host.fit_torch_to_quota()
    assert (host.usable_cores(), torch.get_num_threads()) == (1, 1)
    assert _cache_bytes(TrainConfig.of({"data": "demo"}), Processes()) == 1e8


def test_a_progress_bar_leaves_no_start_method_and_no_thread():
    script = """
import multiprocessing, threading
from fastsod.support import progress
progress._seconds_between_lines = lambda: 0
print(*progress.progress("abc", "Reading", 3), threading.active_count())
multiprocessing.set_start_method("spawn")
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert done.stdout == "a b c 1\n"
    assert "3/3" in done.stderr


def test_work_of_unknown_length_gets_a_progress_bar(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_seconds_between_lines", lambda: 0)
    assert list(progress.progress("abc", "Reading", 0)) == ["a", "b", "c"]
    assert "Reading: 3image" in capsys.readouterr().err


def test_a_predictor_works_in_a_forked_worker():
    script = """
import multiprocessing, numpy, torch, fastsod
torch.set_num_threads(2)
photo = numpy.random.default_rng(0).integers(0, 256, (60, 80, 3), numpy.uint8)
predictor = fastsod.Predictor(device="cpu")
expected = predictor(photo)
def work(is_new):
    return (fastsod.Predictor(device="cpu") if is_new else predictor)(photo)
with multiprocessing.get_context("fork").Pool(2) as pool:
    maps = pool.map_async(work, [False, True]).get(120)
print(all((item == expected).all() for item in [*maps, predictor(photo)]), torch.get_num_threads())
"""
    assert subprocess.check_output([sys.executable, "-c", script]) == b"True 2\n"


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda item: pickle.loads(pickle.dumps(item))]
)
def test_a_copied_predictor_gives_the_same_maps(duplicate):
    predictor = fastsod.Predictor()
    expected = predictor(PHOTO)
    other = duplicate(predictor)
    del predictor
    np.testing.assert_array_equal(other(PHOTO), expected)


def test_a_predictor_and_the_callers_model_leave_each_other_alone():
    model = load_model("bundled").train()
    prune.identity(model.saliency_fusion.conv, "weight")
    seed = torch.get_rng_state()
    predictor, expected = fastsod.Predictor(model), fastsod.Predictor()(PHOTO)
    assert model.training
    assert torch.equal(torch.get_rng_state(), seed)
    with torch.no_grad():
        for parameter in model.double().parameters():
            parameter.zero_()
    np.testing.assert_array_equal(predictor(PHOTO), expected)


def test_threads_share_one_accumulator_and_lose_no_image():
    metrics, mask = SaliencyMetrics(per_image=True), np.tri(8, dtype=bool)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda n: metrics.update(mask ^ (n % 4 == 0), mask), range(1000)))
    finally:
        sys.setswitchinterval(interval)
    assert (metrics.compute()["count"], metrics.compute()["mae"]) == (1000, 0.25)
    assert len(metrics.per_image()["s"]) == 1000


def test_one_predictor_serves_many_threads():
    predictor = fastsod.Predictor(device="cpu")
    photos = [np.roll(PHOTO, 9 * turn, axis=1) for turn in range(8)]
    with ThreadPoolExecutor(6) as pool:  # The first calls also race to build the Plan.
        maps = list(pool.map(predictor, photos * 6))
    np.testing.assert_array_equal(maps, [predictor(photo) for photo in photos] * 6)


def test_a_predictor_follows_a_containers_quota(container):
    assert fastsod.Predictor(threads=8).threads == fastsod.Predictor().threads == 1


@pytest.mark.skipif(sys.platform != "linux" or host.usable_cores() < 2, reason="it reads /proc")
def test_a_predictors_threads_are_counted_and_fall_asleep():
    script = """
import os, pathlib, time, numpy, fastsod
photo, tasks = numpy.zeros((600, 800, 3), numpy.uint8), lambda: set(os.listdir("/proc/self/task"))
before, cores = tasks(), os.sched_getaffinity(0)
fastsod.Predictor(device="cpu", threads=1).cut_out(photo)
os.sched_setaffinity(0, [min(cores)])
fastsod.Predictor(device="cpu")(photo)
assert tasks() == before
os.sched_setaffinity(0, cores)
fastsod.Predictor(device="cpu", threads=2)(photo)
(helper,) = tasks() - before
while "sleeping" not in pathlib.Path(f"/proc/self/task/{helper}/status").read_text():
    time.sleep(0.01)
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_the_ops_run_on_torchs_own_threads():
    script = """
import os, torch
from fastsod.ops import nonlocal_attention
torch.set_num_threads(3)
tokens = torch.rand(3, 512, 64).exp()
before = set(os.listdir("/proc/self/task"))
nonlocal_attention(tokens, tokens, tokens)
assert set(os.listdir("/proc/self/task")) == before
"""
    subprocess.run([sys.executable, "-c", script], check=True)
