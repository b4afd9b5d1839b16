from functools import lru_cache, partial

import torch

from benchmarks.cases import (
    BF16,
    DEVICE,
    FP32,
    HAS_FAST_BF16,
    REFERENCE,
    Case,
    benchmarked,
    describe,
    differentiating,
    on_backend,
)
from benchmarks.literal import wgi_as_printed
from fastsod.ops import wgi_fusion
from fastsod.ops.samples import wgi_arguments
from fastsod.ops.wgi import reference

LEVELS = ((64, 256, 256), (128, 128, 128), (256, 64, 64), (512, 32, 32), (512, 16, 16))


@lru_cache(1)
def arguments(batch, levels, is_planar):
    calls = [wgi_arguments(batch, channels, 8, channels, *size) for channels, *size in levels]
    return [tensor.contiguous() if is_planar else tensor for call in calls for tensor in call]


def every_level(fuse, *inputs):
    return [fuse(*inputs[first : first + 9]) for first in range(0, len(inputs), 9)]


def wgi_case(name, batch, levels, dtype, with_backward, is_planar=False, targets=None):
    def prepare(way):
        if way == "printed":
            function = partial(every_level, wgi_as_printed)
        elif way == "compiled":  # All levels are one graph, which is the fastest for it.
            torch.compiler.reset()
            function = torch.compile(partial(every_level, reference.wgi_fusion), dynamic=False)
        else:
            function = on_backend(way, partial(every_level, wgi_fusion))
        return differentiating(function, arguments(batch, levels, is_planar), dtype, with_backward)

    elements = [batch * channels * height * width for channels, height, width in levels]
    products = sum(
        (2 + 9 / 8) * level[0] * count for level, count in zip(levels, elements, strict=True)
    )
    return Case(
        "WGI fusion",
        f"{name}{', NCHW' * is_planar}, {describe(dtype, with_backward)}",
        prepare,
        tolerance=5e-2 if dtype == BF16 else 1e-4 if DEVICE == "cpu" else 1e-2,
        operations=2 * products * (3 if with_backward else 1),
        bytes_moved=sum(elements) * dtype.itemsize * (9 if with_backward else 4),
        dtype=dtype,
        allows_tf32=True,  # as a GPU's convolutions do
        targets=targets or {(REFERENCE,): 1},
    )


def cases():
    for dtype, batch in [(FP32, 2), (BF16, 2), (FP32, 16), *[(BF16, 16)] * HAS_FAST_BF16]:
        printed, compiled = (4, 2) if DEVICE == "cuda" else (3, 2 if dtype == FP32 else 1.5)
        targets = {("printed",): printed, ("compiled",): compiled}
        for with_backward in (False, True):
            if (DEVICE, dtype, batch, with_backward) == ("cpu", BF16, 16, True):
                # The printed form's own rounding then puts a gradient 9% from the other two ways'.
                targets = {("compiled",): compiled}
            yield wgi_case(
                f"Five levels, batch {batch}", batch, LEVELS, dtype, with_backward, targets=targets
            )
    for batch, level, is_planar in [
        (1, (64, 256, 256), True),
        (3, (24, 75, 101), False),
        (3, (40, 37, 51), True),
        (1, (160, 15, 20), False),
        (1, (512, 8, 8), True),
        (1, (16, 3, 5), False),
    ]:
        name = "×".join(map(str, (batch, *level)))
        for with_backward in (False, True):
            yield wgi_case(name, batch, (level,), FP32, with_backward, is_planar)


@benchmarked(cases())
def test_wgi(measure):
    measure()
