"""What benchmarks/gpu.py times. Each job is a process of its own, so that all compile side by side.

python -m benchmarks.gpu_rows [JOB FOLDER SECONDS]

A job prepares under a shared lock, and times under an exclusive one: it then has the GPU alone.
"""

import fcntl
import json
import signal
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from torch._inductor import config as inductor

import fastsod
from benchmarks import test_attention, test_metrics, test_ranking, test_wgi
from benchmarks.cases import BF16, OURS, sample_of
from benchmarks.literal import ranking_batched
from benchmarks.twins import calibrate, random_inputs
from fastsod.data.batches import Batch
from fastsod.graph.cuda_graph import WARM_UP_CALLS
from fastsod.inference.networks import final_maps
from fastsod.ops.placement import Placement
from fastsod.support.processes import Processes
from fastsod.train import objective as losses_module
from fastsod.train.config import TrainConfig
from fastsod.train.objective import LOSS_NAMES, Objective
from fastsod.train.optimiser import create_optimiser, schedule
from fastsod.train.trainer import Trainer

PLACEMENT = Placement(torch.device("cuda", 0), "bf16")
BATCH_SIZES = {"dmsf": 10, "wgi": 2, "dmsf-lite": 8, "wgi-lite": 8}
COMPILED, STOCK = "fastsod, compiled", "torch.compile"
SAMPLED_VALUES = 64


class Way(NamedTuple):
    work: str
    name: str
    call: Callable[[], object]
    sample: list[list[float]]  # of its results, which must agree with the other ways'
    tolerance: float
    queued: int  # calls between two waits for the GPU


def _sampled(results):
    return [sample_of(result, SAMPLED_VALUES).tolist() for result in results]


def _replayed(work):
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        work()
    with torch.cuda.graph(graph, stream=stream):
        work()
    return graph.replay


def op_ways(cases, ways, replays=True):
    for case in cases:
        for way in ways:
            torch.manual_seed(0)
            work, name = case.prepare(way), f"{case.op}: {case.name}"
            sample = _sampled(work()[: case.compared_results])
            call = _replayed(work) if replays else work
            yield Way(name, way, call, sample, case.tolerance, 10 if replays else 1)
            _kept.append(work)  # A graph has only the addresses of its inputs.


_kept = []


def _network(name):
    torch.manual_seed(0)
    model = fastsod.create_model(name, pretrained_backbone=False)
    calibrate(model)
    return model.cuda()


def _on_gpu(tensor):
    return tensor.to("cuda", memory_format=torch.channels_last)


def _as_stock():
    """For the rest of this process."""
    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high")
    _kept.append(backend := fastsod.use_backend("reference"))
    backend.__enter__()


def _stock_step(model, config, batch, names):
    """The plain model and the same losses as one compiled graph, then torch's fused optimiser."""
    _as_stock()
    # Inductor cannot compile the reference's 64-bit generator for a GPU.
    losses_module.depth_ranking_loss = lambda pred, target, **_: ranking_batched(pred, target)
    optimiser = create_optimiser(model, config)
    schedule(optimiser, config, 0.5)
    objective = Objective(model, config, PLACEMENT.device, None)
    objective = torch.compile(objective, mode="reduce-overhead", dynamic=False)
    learning = [item for item in model.parameters() if item.requires_grad]

    def step():
        optimiser.zero_grad()
        with PLACEMENT.autocast():
            means = objective(batch, names) / config.batch_size
        means.sum().backward()
        torch.nn.utils.clip_grad_norm_(learning, config.clip_norm, foreach=True)
        optimiser.step()
        return means.detach()

    return step


def step_way(name, way):
    model, count = _network(name), BATCH_SIZES[name]
    settings = {"data": "none", "batch_size": count, "steps": 1000, "learning_rate": 1e-4}
    config = TrainConfig.of(settings | {"pretrained": False, "compile": way == COMPILED or None})
    image, depth = map(_on_gpu, torch.rand(count, 4, *[model.config.image_size] * 2).split(3, 1))
    batch = Batch(image, (image[:, :1] > 0.7).float(), depth, depth > 0.1, None)
    if way == STOCK:
        step = _stock_step(model, config, batch, LOSS_NAMES)
    else:
        trainer = Trainer(model, config, PLACEMENT, Processes())
        schedule(trainer.optimiser, config, 0.5)
        step = partial(trainer.update, [batch._replace(seed=0)], LOSS_NAMES)
    for _ in range(WARM_UP_CALLS + 2):
        losses = step()
    yield Way(f"Training step: {name}, batch {count}", way, step, _sampled([losses]), 0.05, 10)


def inference_way(name, way):
    model = _network(name).eval()
    inputs = [_on_gpu(item) for item in random_inputs(model, 1, model.config.image_size)]
    if way == STOCK:
        _as_stock()
        inductor.freezing = True
        compiled = torch.compile(partial(final_maps, model), mode="reduce-overhead", dynamic=False)

        def call():
            with torch.no_grad(), PLACEMENT.autocast():
                return compiled(*inputs)
    else:
        predictor = fastsod.Predictor(model, compile=way == COMPILED or None)
        call = partial(predictor.engine.run, *inputs)
    for _ in range(WARM_UP_CALLS + 2):
        maps = call()
    yield Way(f"Inference: {name}, batch 1", way, call, _sampled([maps["saliency"]]), 0.2, 1)


def _wgi(batch, with_backward, ways):
    torch.backends.cudnn.benchmark = True
    title = f"Five levels, batch {batch}"
    return op_ways([test_wgi.wgi_case(title, batch, test_wgi.LEVELS, BF16, with_backward)], ways)


def _attention():
    cases = [
        test_attention.attention_case(*size, (512, width), BF16, True, {}, is_scaled=True)
        for size in [(10, 784), (1, 4096), (1, 16384)]
        for width in (170, 512)
    ]
    return op_ways(cases, [OURS, *test_attention.STOCK])


def _ranking():
    cases = [test_ranking.ranking_case(*size, True, {}) for size in [(10, 224), (64, 384)]]
    return op_ways(cases, [OURS, *test_ranking.STOCK, "compiled"])


def _metrics():
    cases = [test_metrics.metrics_case(64, 480, 640, flag, {}) for flag in (False, True)]
    return op_ways(cases, [OURS, test_metrics.ON_THE_HOST], replays=False)


def _in_turn(*jobs):
    return (way for job in jobs for way in job())


JOBS = {
    "attention": _attention,
    "ranking-and-metrics": partial(_in_turn, _ranking, _metrics),
    **{
        f"wgi-{batch}-{kind}": partial(_wgi, batch, kind == "backward", [OURS, "compiled"])
        for batch in (2, 16)
        for kind in ("forward", "backward")
    },
}
for _kind, _way in (("step", step_way), ("inference", inference_way)):
    # The default ways take seconds to prepare, so they do not wait for any compiler.
    JOBS[f"{_kind}-default"] = partial(_in_turn, *(partial(_way, n, OURS) for n in BATCH_SIZES))
    for _name in BATCH_SIZES:
        JOBS[f"{_name}-{_kind}-compiled"] = partial(_way, _name, COMPILED)
        JOBS[f"{_name}-{_kind}-stock"] = partial(_way, _name, STOCK)


def milliseconds(call, queued, seconds=0.15):
    times, end = [], time.perf_counter() + seconds
    while len(times) < 4 or time.perf_counter() < end:
        start = time.perf_counter()
        for _ in range(queued):
            call()
        torch.cuda.synchronize()
        times.append(1000 * (time.perf_counter() - start) / queued)
    return statistics.median(times[1:])


def main(job, folder, patience):
    signal.alarm(patience)  # A job that is not ready by then would keep all others from timing.
    with (folder / "gpu.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        ways = list(JOBS[job]())
        torch.cuda.synchronize()
        signal.alarm(0)
        fcntl.flock(lock, fcntl.LOCK_UN)
        fcntl.flock(lock, fcntl.LOCK_EX)
        for way in ways:
            row = {"work": way.work, "way": way.name, "ms": milliseconds(way.call, way.queued)}
            with (folder / "rows.jsonl").open("a") as file:
                print(
                    json.dumps(row | {"sample": way.sample, "tolerance": way.tolerance}), file=file
                )


if __name__ == "__main__":
    if sys.argv[1:]:
        main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
    else:
        print(*JOBS)
