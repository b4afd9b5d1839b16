"""The six layers' ops, at the catalogue's typical sizes, beside stock PyTorch."""

from torch.utils.flop_counter import FlopCounterMode

from benchmarks.cases import (
    BF16,
    FP32,
    HAS_FAST_BF16,
    REFERENCE,
    Case,
    benchmarked,
    describe,
    differentiating,
    on_backend,
)
from fastsod.ops.dispatch import KERNELS
from fastsod.testing.catalogue import CATALOGUE


def layer_case(name, dtype):
    entry = CATALOGUE[name]
    inputs = entry.make(*entry.typical)
    with FlopCounterMode(display=False) as counter:
        out = entry.function(*inputs)

    def prepare(way):
        function = on_backend(way, lambda *leaves: [entry.function(*leaves)])
        return differentiating(function, inputs, dtype, with_backward=True)

    return Case(
        "Layers",
        f"{name}, {'×'.join(map(str, inputs[0].shape))}, {describe(dtype, True)}",
        prepare,
        tolerance=1e-4 if dtype == FP32 else 0.05,
        operations=3 * counter.get_total_flops(),
        bytes_moved=2 * dtype.itemsize * sum(item.numel() for item in (*inputs, out)),
        dtype=dtype,
        targets={(REFERENCE,): 1},
    )


@benchmarked(
    layer_case(name, dtype)
    for name in CATALOGUE
    for dtype in [FP32, BF16][: 1 + HAS_FAST_BF16]
    if KERNELS[name].gpu is None
)
def test_layers(measure):
    measure()
