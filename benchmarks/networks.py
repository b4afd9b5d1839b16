"""Whole networks on a CPU, beside the literal ones, eager and in the best stock ways.

python -m benchmarks.networks [--only PART...] [--models NAME...]
"""

import argparse
import copy
import ctypes
import itertools
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import torch
from PIL import Image
from torch.nn import functional as F
from torch.utils.flop_counter import FlopCounterMode

import fastsod
from benchmarks import ceilings
from benchmarks.cases import HAS_FAST_BF16
from benchmarks.table import FLOOR_MARGIN
from benchmarks.twins import random_inputs, twins
from fastsod.graph import freeze
from fastsod.native.conv_schemes import multiply_adds
from fastsod.native.extensions import keep_freed_memory
from fastsod.ops.placement import DTYPES, Placement
from fastsod.testing.memory import peak_bytes

DEVICE = "cpu"
PRECISIONS = ["fp32", "bf16"] if HAS_FAST_BF16 else ["fp32"]
BATCH_SIZES = {"dmsf": 10, "wgi": 2}
TARGETS = {"predictor": (4, 4), "step": (3, 3), "stock step": (1.2, 1.5)}  # DMSF-Net, WGI-Net
MEMORY_TARGET = 0.6


def in_fresh_process(function, *arguments):
    """How a process treats freed memory cannot be undone, and matters to time and to size."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def milliseconds(ways, rounds):
    """Medians. The implementations are timed alternately, so that drift affects all alike."""
    times = {name: [] for name in ways}
    for _ in range(rounds + 1):
        for name, work in ways.items():
            time.sleep(0.05)  # until the last way's threads have stopped spinning
            for _ in range(1 if rounds < 9 else 2):  # A short call gets warm caches.
                start = time.perf_counter()
                work()
                ceilings.finish(DEVICE)
            times[name].append(1000 * (time.perf_counter() - start))
    return {name: statistics.median(own[1:]) for name, own in times.items()}


def autocast(precision):
    return Placement(torch.device(DEVICE), precision).autocast()


def channels_last(literal):
    return copy.deepcopy(literal).to(DEVICE, memory_format=torch.channels_last)


def floor_ms(model, inputs, precision):
    """Of the forward pass as fastsod does it, Winograd included, at the measured ceiling."""

    def convolution(features, weight, _, stride, padding, dilation, *__, out_shape, **___):
        if features[1] == weight[1]:
            return 2 * multiply_adds(features, weight, dilation[0], precision == "bf16")
        return 2 * out_shape.numel() * weight[1:].numel()

    counter = FlopCounterMode(
        display=False, custom_mapping={torch.ops.aten.convolution: convolution}
    )
    with fastsod.use_backend("reference"), torch.no_grad(), counter:
        freeze(copy.deepcopy(model).eval())(*(item[:1] for item in inputs))
    rate = ceilings.operations_per_second(DEVICE, DTYPES[precision], allows_tf32=True)
    return 1000 * len(inputs[0]) * counter.get_total_flops() / rate


def row(name, work, target, ours, stock, floor):
    fastest = min(stock, key=stock.get)
    target = TARGETS[target][name == "wgi"]
    met = ours <= max(stock[fastest] / target, FLOOR_MARGIN * floor)
    cells = [f"{ours:,.1f}", f"{floor:,.1f}", fastest, f"{stock[fastest]:,.1f}"]
    return [
        name,
        work,
        *cells,
        f"{stock[fastest] / ours:.2f}×",
        f"{target}×",
        "met" if met else "**missed**",
    ]


def eager_predictor(literal, side, photo, depth):
    def predict():
        pictures = [photo] if depth is None else [photo, depth]
        small = (
            np.array(Image.fromarray(item).resize((side, side), Image.BILINEAR))
            for item in pictures
        )
        inputs = [
            torch.from_numpy(np.atleast_3d(item)).to(DEVICE).permute(2, 0, 1)[None].contiguous()
            / 255
            for item in small
        ]
        with torch.inference_mode():
            saliency = literal(*inputs)[0][0].sigmoid()
            return F.interpolate(saliency, photo.shape[:2], mode="bilinear")[0, 0].cpu().numpy()

    return predict


def predictor_rows(name):
    """From one 640×480 array to its map."""
    model, literal = twins(name)
    photo = np.random.default_rng(0).integers(0, 256, (480, 640, 3), np.uint8)
    depth, side = photo[..., 0].copy() if model.reads_depth else None, model.config.image_size
    predictor = fastsod.Predictor(model, DEVICE, depth_near="bright")
    stock = {"eager fp32": literal.to(DEVICE), "eager fp32, channels-last": channels_last(literal)}
    ways = {way: eager_predictor(own.eval(), side, photo, depth) for way, own in stock.items()}
    times = milliseconds({"ours": lambda: predictor(photo, depth), **ways}, 9)
    inputs = [item.to(DEVICE) for item in random_inputs(predictor.model, 1, side)]
    floor = floor_ms(predictor.model, inputs, predictor.runner.precision)
    return [
        row(name, "`Predictor`", "predictor", times["ours"], {way: times[way]}, floor)
        for way in stock
    ]


def heads_of(outputs):
    return [outputs] if torch.is_tensor(outputs) else [head for maps in outputs for head in maps]


def assert_as_close(ours, stock, exact):
    """Ours may be four times as far from the fp32 result as the stock way in that precision."""
    allowed = max(4 * torch.dist(stock, exact), 1e-3 * exact.norm())
    assert torch.dist(ours, exact) <= allowed, "the results differ, so timing them is pointless"


def check_training(ours, stock, inputs, precision):
    """Every head, and the norm of the gradient, of two networks with the same weights."""

    def results(network, precision):
        torch.manual_seed(0)  # for dropout
        with autocast(precision):
            heads = heads_of(network(*inputs))
        heads = torch.cat([head.float().flatten() for head in heads])
        grads = torch.autograd.grad(F.softplus(heads).mean(), list(network.parameters()))
        return heads.detach(), torch.nn.utils.get_total_norm(grads)

    actual, expected = results(ours, precision), results(stock, precision)
    exact = expected if precision == "fp32" else results(stock, "fp32")
    assert_as_close(actual[0], expected[0], exact[0])
    torch.testing.assert_close(
        actual[1], exact[1], rtol=0.02 if precision == "fp32" else 0.2, atol=0
    )


def training_step(network, inputs, precision):
    """Forward, a loss on every head, backward, and the papers' SGD."""
    optimiser = torch.optim.SGD(network.parameters(), 1e-6, 0.9, weight_decay=5e-4, foreach=True)

    def step():
        with autocast(precision):
            heads = heads_of(network(*inputs))
        sum(F.softplus(head.float()).mean() for head in heads).backward()
        optimiser.step()
        optimiser.zero_grad()

    return step


def training_parts(name):
    model, literal = twins(name)
    inputs = random_inputs(model, BATCH_SIZES[name], model.config.image_size)
    return (
        fastsod.optimize(model.to(DEVICE)),
        literal,
        [item.to(DEVICE, memory_format=torch.channels_last) for item in inputs],
    )


def training_rows(name):
    keep_freed_memory()
    model, literal, inputs = training_parts(name)
    rows, work = [], f"Step of {BATCH_SIZES[name]}"
    for precision in PRECISIONS:
        check_training(model, channels_last(literal), inputs, precision)
        ways = {"ours": model, "compiled": torch.compile(channels_last(literal))}
        ways = {way: training_step(network, inputs, precision) for way, network in ways.items()}
        if precision == PRECISIONS[-1]:
            ways["eager fp32"] = training_step(channels_last(literal), inputs, "fp32")
        times, floor = milliseconds(ways, 3), 3 * floor_ms(model, inputs, precision)
        for label, target, way in (
            (precision, "stock step", "compiled"),
            ("default", "step", "eager fp32"),
        ):
            if way in times:
                rows.append(
                    row(name, f"{work}, {label}", target, times["ours"], {way: times[way]}, floor)
                )
    return rows


def return_freed_memory():
    """Give each tensor pages of its own, so that resident memory has no holes of the heap's."""
    mmap_threshold = -3  # in glibc's malloc.h
    ctypes.CDLL(None).mallopt(mmap_threshold, 2**16)


def step_megabytes(name, precision, is_ours, counts_holes):
    if not counts_holes:
        return_freed_memory()
    model, literal, inputs = training_parts(name)
    (step := training_step(model if is_ours else channels_last(literal), inputs, precision))()
    return peak_bytes(step, DEVICE) / 1e6


def memory_rows(name):
    kinds = {"in use": False, "resident": True}
    for precision, kind in itertools.product(PRECISIONS, kinds):
        ours, eager = (
            in_fresh_process(step_megabytes, name, precision, is_ours, kinds[kind])
            for is_ours in (True, False)
        )
        verdict = "met" if ours <= MEMORY_TARGET * eager else "**missed**"
        cells = [f"{ours:,.0f} MB", "", "eager", f"{eager:,.0f} MB", f"{ours / eager:.2f}×"]
        yield [name, f"Peak {kind}, {precision}", *cells, f"{MEMORY_TARGET}×", verdict]


PARTS = {
    "predictor": lambda name: in_fresh_process(predictor_rows, name),
    "memory": memory_rows,
    "training": lambda name: in_fresh_process(training_rows, name),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--models", nargs="+", choices=BATCH_SIZES, default=BATCH_SIZES)
    options = parser.parse_args()
    print("| Model | Work | ms | Floor, ms | Against | ms | Ratio | Target | |")
    print("|---|---|--:|--:|---|--:|--:|--:|---|")
    for part in options.only:
        for name in options.models:
            for cells in PARTS[part](name):
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
