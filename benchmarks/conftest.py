"""Every benchmark runs once with the kernels and once with the reference, on each device."""

import pytest
import torch

import fastsod
from fastsod.extensions import instruction_sets, keep_freed_memory

DEVICES = ["cpu", *(["cuda"] if torch.cuda.is_available() else [])]

# Otherwise the references, which allocate more, would mostly be timing page faults.
keep_freed_memory()


@pytest.fixture(params=DEVICES)
def device(request):
    torch.manual_seed(0)
    return request.param


@pytest.fixture(params=["kernel", "reference"])
def measure(request, benchmark, device):
    """Time `work` under one of the two backends, after checking that they agree."""

    def run(case, work, tolerance):
        def finished():
            result = work()
            if device == "cuda":
                torch.cuda.synchronize()
            return result

        with fastsod.use_backend("reference"):
            expected = finished()
        with fastsod.use_backend("reference" if request.param == "reference" else "auto"):
            for actual, wanted in zip(finished(), expected, strict=True):
                error = (actual - wanted).nan_to_num().norm()
                assert error <= tolerance * wanted.nan_to_num().norm()
                assert torch.equal(actual.isnan(), wanted.isnan())
            benchmark.group = f"{case}, {device}"
            benchmark.extra_info["implementation"] = request.param
            benchmark(finished)

    return run


@pytest.fixture(params=["forward", "forward + backward"])
def measure_autograd(request, measure):
    """Time `op` over each of `calls`, a list of argument lists, with or without its gradients."""

    def run(case, op, calls, tolerance):
        with_backward = request.param != "forward"
        calls = [[tensor.requires_grad_(with_backward) for tensor in call] for call in calls]
        grads_out = [torch.randn_like(op(*call)) for call in calls]

        def work():
            results = []
            for call, grad_out in zip(calls, grads_out, strict=True):
                results.append(out := op(*call))
                if with_backward:
                    results += torch.autograd.grad(out, call, grad_out)
            return results

        measure(f"{case}, {request.param}", work, tolerance)

    return run


def pytest_benchmark_update_json(output_json):
    """Record what the figures depend on, and drop the host's name and the raw samples."""
    machine = output_json["machine_info"]
    output_json["machine_info"] = {
        "cpu": machine["cpu"].get("brand_raw"),
        "instruction_set": instruction_sets()[0],
        "threads": torch.get_num_threads(),
        "gpu": torch.cuda.get_device_name() if "cuda" in DEVICES else None,
        "python": machine["python_version"],
        "torch": torch.__version__,
    }
    del output_json["commit_info"]
    for run in output_json["benchmarks"]:
        run["stats"].pop("data", None)
