import math
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image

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
from benchmarks.literal import attention_by_bmm, attention_by_sdpa
from fastsod.data.shrinking import resize
from fastsod.models import load_model
from fastsod.ops import nonlocal_attention
from fastsod.ops.samples import attention_arguments

STOCK = {"SDPA": attention_by_sdpa, "bmm": attention_by_bmm}


def attention_case(
    batch, tokens, widths, dtype, with_backward, targets, is_scaled=False, inputs=None
):
    """Unscaled, as in DMSF-Net, each softmax is peaked; the usual scaling makes it diffuse.

    `inputs` is a name and a function that makes q, k and v, if they are not of unit deviation.
    """
    label, make = inputs or ("", attention_arguments)

    def prepare(way):
        attend = STOCK[way] if way in STOCK else on_backend(way, nonlocal_attention)
        attend = partial(attend, scale=widths[0] ** -0.5 if is_scaled else 1.0)
        arguments = make(batch, tokens, tokens, *widths)
        return differentiating(lambda *leaves: [attend(*leaves)], arguments, dtype, with_backward)

    passes = 3 if with_backward else 1
    return Case(
        "Attention",
        f"{batch}×{tokens}, widths {widths[0]} and {widths[1]}{', scaled' * is_scaled}{label}, "
        + describe(dtype, with_backward),
        prepare,
        tolerance=1e-4 if dtype == FP32 else 5e-2,
        operations=2 * batch * tokens**2 * sum(widths) * passes,
        bytes_moved=2 * batch * tokens * sum(widths) * dtype.itemsize * passes,
        dtype=dtype,
        targets=targets,
        most_bytes=300e6 if tokens == 16384 else None,
    )


def soft(*sizes):
    q, k, v = attention_arguments(*sizes)
    return [0.2 * q, 0.2 * k, v]


def trained(batch, tokens, *_):
    """What the bundled model attends over, on crops of a photo."""
    model, found, side = load_model("bundled"), {}, 32 * math.isqrt(tokens)
    for name in ("query", "key", "value"):
        layer = model.non_local.get_submodule(name)
        layer.register_forward_hook(lambda *call, name=name: found.update({name: call[2]}))
    photo = np.asarray(Image.open(Path(__file__).parents[1] / "docs/example.jpg"))[:, :360]
    crops = [resize(photo[3 * n :, 9 * n :], side, "bilinear") for n in range(batch)]
    with torch.no_grad():
        model(torch.tensor(np.stack(crops)).permute(0, 3, 1, 2) / 255)
    return [item.movedim(1, -1).flatten(1, 2).contiguous() for item in found.values()]


def cases():
    for size, widths, inputs in [
        ((10, 64), (96, 96), (", trained", trained)),
        ((10, 784), (96, 96), (", trained", trained)),
        ((10, 784), (512, 512), (", soft", soft)),
        ((1, 4096), (512, 170), (", soft", soft)),
    ]:
        for with_backward in (False, True):
            yield attention_case(
                *size, widths, FP32, with_backward, {tuple(STOCK): 1.2}, inputs=inputs
            )
    # In bf16, bmm's logits are too inexact to count.
    for dtype, stock in [(FP32, ("SDPA", "bmm")), (BF16, ("SDPA",))]:
        sizes = [(10, 784), (1, 4096), (1, 16384)] if dtype == FP32 or HAS_FAST_BF16 else [(1, 784)]
        for size in sizes:
            for value_width in (512, 170):
                for with_backward in (False, True):
                    yield attention_case(
                        *size, (512, value_width), dtype, with_backward, {stock: 2}
                    )
    for size, widths, is_scaled in [
        ((10, 784), (512, 170), True),
        ((1, 4096), (512, 512), True),
        ((1, 8192), (512, 170), True),
        ((3, 333), (40, 24), False),
        ((8, 49), (96, 32), False),
        ((1, 5), (24, 24), False),
    ]:
        for with_backward in (False, True):
            yield attention_case(*size, widths, FP32, with_backward, {(REFERENCE,): 1}, is_scaled)


@benchmarked(cases())
def test_attention(measure):
    measure()
