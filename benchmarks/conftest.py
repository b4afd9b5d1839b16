"""Checks each way of doing a case against ours, then records its time, memory and floor."""

import time

import pytest
import torch

from benchmarks import ceilings
from benchmarks.cases import DEVICE, OURS, sample_of
from benchmarks.rows import machine
from fastsod.native.extensions import keep_freed_memory
from fastsod.testing.memory import peak_bytes

SECONDS_PER_WAY = 0.6 if DEVICE == "cpu" else 0.1
SAMPLED_VALUES = 4096

# Otherwise the stock ways, which allocate more, would mostly be timing page faults.
keep_freed_memory()
_our_samples = {}


@pytest.fixture
def measure(benchmark, case, way):
    def run():
        torch.manual_seed(0)
        work = case.prepare(way)

        def finished():
            results = work()
            ceilings.finish(DEVICE)
            return results

        samples = [
            sample_of(result, SAMPLED_VALUES) for result in finished()[: case.compared_results]
        ]
        if way == OURS:
            _our_samples[case.name] = samples
        for ours, theirs in zip(_our_samples.get(case.name, samples), samples, strict=True):
            assert (ours - theirs).norm() <= case.tolerance * theirs.norm()

        start = time.perf_counter()
        peak = peak_bytes(finished, DEVICE)
        seconds = time.perf_counter() - start
        # A slow call is its own warm-up, and varies little.
        rounds = 1 if seconds > 4 else max(3 if seconds > 1 else 7, int(SECONDS_PER_WAY / seconds))

        rates = {
            "operations_per_second": ceilings.operations_per_second(
                DEVICE, case.dtype, case.allows_tf32
            ),
            "bytes_per_second": ceilings.bytes_per_second(DEVICE),
        }
        benchmark.group = case.name
        benchmark.extra_info = {"op": case.op, "way": way, "peak_bytes": peak}
        if way == OURS:
            benchmark.extra_info |= rates | {
                "operations": case.operations,
                "bytes_moved": case.bytes_moved,
                "targets": list(case.targets.items()),
                "most_bytes": case.most_bytes,
            }
        benchmark.pedantic(finished, rounds=rounds, warmup_rounds=int(seconds < 1))

    return run


def pytest_benchmark_update_json(output_json):
    """Record what the figures depend on, and drop the host's name and the raw samples."""
    output_json["machine_info"] = machine()
    if DEVICE == "cuda":
        output_json["machine_info"] |= {"gpu": torch.cuda.get_device_name()}
    del output_json["commit_info"]
    output_json["benchmarks"] = [
        {
            "group": run["group"],
            "extra_info": run["extra_info"],
            "stats": {name: run["stats"][name] for name in ("median", "min", "max", "rounds")},
        }
        for run in output_json["benchmarks"]
    ]
