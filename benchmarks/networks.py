"""Training steps of the papers' networks on a CPU, beside the literal ones in plain PyTorch.

python -m benchmarks.networks [--models NAME...]
"""

import copy
import ctypes
import itertools
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import torch
from torch.nn import functional as F

import fastsod
from benchmarks.cases import HAS_FAST_BF16
from benchmarks.rows import Row, argument_parser, beside_the_fastest, milliseconds, report
from benchmarks.twins import random_inputs, twins
from fastsod.native.extensions import keep_freed_memory
from fastsod.ops.placement import Placement
from fastsod.testing.memory import peak_bytes

DEVICE = "cpu"
PRECISIONS = ["fp32", "bf16"] if HAS_FAST_BF16 else ["fp32"]
BATCH_SIZES = {"dmsf": 10, "wgi": 2}
TARGETS = {"dmsf": 1.2, "wgi": 1.5}
MEMORY_TARGET = 1.67


def in_fresh_process(function, *arguments):
    """How a process treats freed memory cannot be undone, and matters to time and to size."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def autocast(precision):
    return Placement(torch.device(DEVICE), precision).autocast()


def channels_last(literal):
    return copy.deepcopy(literal).to(DEVICE, memory_format=torch.channels_last)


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
    rows = []
    for precision in PRECISIONS:
        check_training(model, channels_last(literal), inputs, precision)
        ways = {
            "ours": model,
            "`torch.compile`": torch.compile(channels_last(literal)),
            "eager": channels_last(literal),
        }
        steps = {way: training_step(network, inputs, precision) for way, network in ways.items()}
        work = f"{name}, a step of {BATCH_SIZES[name]}, {precision}"
        rows.append(beside_the_fastest(work, milliseconds(steps, 3), TARGETS[name]))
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
        yield Row(f"{name}, memory {kind}, {precision}", ours, "MB", "eager", eager, MEMORY_TARGET)


def rows(names):
    for name in names:
        yield from in_fresh_process(training_rows, name)
        yield from memory_rows(name)


if __name__ == "__main__":
    parser = argument_parser(__doc__)
    parser.add_argument("--models", nargs="+", choices=BATCH_SIZES, default=BATCH_SIZES)
    options = parser.parse_args()
    report("training", rows(options.models), options.json)
