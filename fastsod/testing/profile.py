"""What `fastsod profile` measures: the costs that a paper reports for a network."""

import platform
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from fastsod import __version__
from fastsod.graph.cuda_graph import WARM_UP_CALLS
from fastsod.inference import Predictor
from fastsod.inference.batching import predict_each
from fastsod.inference.networks import final_maps
from fastsod.models import Network
from fastsod.models.own import copy_of
from fastsod.native.backend import use_backend
from fastsod.ops.placement import Placement
from fastsod.support.aliases import Record
from fastsod.testing.memory import peak_bytes
from fastsod.testing.timing import milliseconds

METHOD = (
    "MACs are those of convolutions and matrix products, for one image, in the network as it is "
    "written. Latency is the median time for one image, after a warm-up. Throughput is for {batch} "
    "at a time. Peak memory is the most that one image's first run adds to the loaded weights. "
    "PyTorch runs the module eagerly on tensors; Predictor goes from an array to its map."
)


def multiply_adds(model: Network) -> int:
    """The counter sees neither fastsod's kernels nor torch's fused attention, so neither runs."""
    counter, device = FlopCounterMode(display=False), next(model.parameters()).device
    with use_backend("reference"), sdpa_kernel(SDPBackend.MATH), torch.enable_grad(), counter:
        model(*(item.to(device).requires_grad_() for item in model.example_inputs(1)))
    return counter.get_total_flops() // 2


def _hardware(device: torch.device, threads: int) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    facts = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", facts.read_text()) if facts.exists() else []
    return f"{names[0] if names else platform.machine()}, {threads} threads"


def _costs(
    run: Callable[[int], object], batch_size: int, device: torch.device, seconds: float
) -> Record:
    peak, warm_up = peak_bytes(lambda: run(1), str(device)), WARM_UP_CALLS + 1
    latency = milliseconds(lambda: run(1), device, seconds, warm_up)
    of_batch = milliseconds(lambda: run(batch_size), device, seconds, warm_up)
    return {
        "latency_ms": latency,
        "images_per_second": 1000 * batch_size / of_batch,
        "peak_bytes": peak,
    }


def measure(predictor: Predictor, batch_size: int, seconds: float) -> Record:
    """The costs of its network in plain PyTorch, and as `predictor` runs it."""
    model, side = copy_of(predictor.model), predictor.facts.image_size
    placement = Placement.choose(predictor.runner.device, predictor.runner.precision)
    photo = np.random.default_rng(0).integers(0, 256, (side, side, 3), np.uint8)
    depth = (photo[..., 0] / 255).astype(np.float32) if model.reads_depth else None
    prepared = predictor.prepare_photo(photo)._replace(depth=depth)
    tensors = [
        item.to(placement.device, memory_format=torch.channels_last)
        for item in model.example_inputs(batch_size)
    ]

    def in_torch(count: int) -> object:
        with use_backend("reference"), torch.inference_mode(), placement.autocast():
            return final_maps(model, *(item[:count] for item in tensors))

    def in_predictor(count: int) -> object:
        if count == 1:
            return predictor.predict([prepared])
        return list(
            predict_each(predictor, range(count), lambda _: prepared, lambda *_: None, count=count)
        )

    assert predictor.engine  # It is built here, since its packed weights are not working memory.
    return {
        "network": predictor.facts.architecture,
        "image_size": side,
        "parameters": sum(item.numel() for item in model.parameters()),
        "macs": multiply_adds(model),
        "pytorch": _costs(in_torch, batch_size, placement.device, seconds),
        "predictor": _costs(in_predictor, batch_size, placement.device, seconds),
        "hardware": _hardware(placement.device, predictor.threads),
        "precision": placement.precision,
        "versions": {"fastsod": __version__, "torch": str(torch.__version__)},
        "method": METHOD.format(batch=batch_size),
    }


def as_text(profile: Record) -> str:
    side, row = profile["image_size"], "{:<10} {:>12} {:>16} {:>16}".format
    lines = [
        f"{profile['network']} at {side}×{side}: {profile['parameters'] / 1e6:,.3f} M parameters, "
        f"{profile['macs'] / 1e9:,.3f} GMACs\n",
        row("", "latency, ms", "images a second", "peak memory, MB"),
    ]
    for name in ("PyTorch", "Predictor"):
        latency, rate, peak = profile[name.lower()].values()
        memory = "unknown" if peak is None else f"{peak / 1e6:,.1f}"
        lines.append(row(name, f"{latency:,.2f}", f"{rate:,.1f}", memory))
    versions = ", ".join(f"{name} {number}" for name, number in profile["versions"].items())
    lines += [f"\n{profile['hardware']}, in {profile['precision']}; {versions}.", profile["method"]]
    return "\n".join(lines)
