import pytest
import torch
from torch.nn import functional as F

import fastsod
from fastsod.data.warping import Warp
from tests.backends import CPP, REFERENCE


@pytest.mark.parametrize("target", [pytest.param(REFERENCE, id="reference"), *CPP])
@pytest.mark.parametrize(("size", "side"), [((2, 2), 1), ((1, 9), 7), ((37, 21), 301)], ids=str)
@pytest.mark.parametrize("count", [0, 2, 3])
def test_a_warp_is_torchs_in_float64(target, size, side, count):
    views = torch.randn(3, 2, 3)  # They reach far beyond the maps.
    grid = F.affine_grid(views.double(), [3, 1, side, side], align_corners=False)[3 - count :]
    levels = torch.randint(256, (count, 4, *size), dtype=torch.uint8)
    for maps, white in ((levels, 255), (torch.rand(count, 3, *size), 1)):
        expected = F.grid_sample(maps.double() / white, grid, "bilinear", "border", False)
        with fastsod.use_backend(target.backend):
            actual = Warp(views, side)(maps)
        # A place is good to a few roundings of the map's length.
        torch.testing.assert_close(actual, expected.float(), rtol=0, atol=4e-7 * max(size))
