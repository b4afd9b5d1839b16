from functools import partial

import pytest
import torch

from fastsod.ops import nonlocal_attention


# Unscaled, as in DMSF-Net, each softmax is peaked; the usual scaling makes it diffuse.
@pytest.mark.parametrize("scale", [1, 512**-0.5], ids=["unscaled", "scaled"])
@pytest.mark.parametrize(("batch", "tokens", "value_width"), [(10, 784, 170), (1, 4096, 512)])
def test_attention(measure_autograd, device, batch, tokens, value_width, scale):
    inputs = [torch.randn(batch, tokens, width, device=device) for width in (512, 512, value_width)]
    kind = "unscaled" if scale == 1 else "scaled"
    case = f"Attention, {kind}, {batch}×{tokens} tokens, values {value_width} wide"
    measure_autograd(case, partial(nonlocal_attention, scale=scale), [inputs], tolerance=1e-4)
