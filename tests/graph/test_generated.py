"""`optimize` on random graphs of the layers that it knows, and of some that it does not."""

import random

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import fastsod
from fastsod.graph import freeze
from tests.graph.comparing import assert_same

WIDTH = 12
UNARY = [
    lambda: nn.Conv2d(WIDTH, WIDTH, 1),
    lambda: nn.Conv2d(WIDTH, WIDTH, 3, padding=1, bias=False),
    lambda: nn.Conv2d(WIDTH, WIDTH, 3, padding="same", dilation=2),
    lambda: nn.Conv2d(WIDTH, WIDTH, 3, padding=1, padding_mode="reflect"),
    lambda: nn.Conv2d(WIDTH, WIDTH, (1, 3), padding=(0, 1), groups=3),
    lambda: nn.Conv2d(WIDTH, WIDTH, 5, padding=2, groups=WIDTH),
    lambda: nn.Sequential(nn.Conv2d(WIDTH, WIDTH, 3, 2, 1), nn.Upsample(scale_factor=2)),
    lambda: nn.Sequential(nn.ReLU(), nn.MaxPool2d(2), nn.UpsamplingBilinear2d(scale_factor=2)),
    lambda: nn.Sequential(nn.Conv2d(WIDTH, WIDTH, 1), nn.BatchNorm2d(WIDTH), nn.ReLU(True)),
    lambda: nn.Sequential(nn.BatchNorm2d(WIDTH), nn.PReLU(), nn.Conv2d(WIDTH, WIDTH, 1)),
    lambda: nn.Sequential(nn.Conv2d(WIDTH, WIDTH, 1), nn.PReLU(WIDTH)),
    lambda: nn.BatchNorm2d(WIDTH),
    lambda: nn.BatchNorm2d(WIDTH, affine=False),
    lambda: nn.BatchNorm2d(WIDTH, momentum=None),
    lambda: nn.Linear(10, 10),
    *(nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.Hardswish, nn.SiLU, nn.GELU, nn.Identity),
]


def add_in_place(a, b):
    total = a * 2
    total += b
    return total


class Merge(nn.Conv2d):
    def forward(self, a, b):
        coarse = F.interpolate(F.avg_pool2d(b, 2), scale_factor=2, mode="bilinear")
        return super().forward(torch.cat([a, coarse], 1))


BINARY = [
    lambda: torch.add,
    lambda: lambda a, b: a + b.mean((2, 3), keepdim=True),
    lambda: lambda a, b: a * b.sigmoid(),
    lambda: lambda a, b: a.view(a.size(0), -1).view_as(b) - b / 2,
    lambda: add_in_place,
    lambda: Merge(2 * WIDTH, WIDTH, 1),
    lambda: Merge(2 * WIDTH, WIDTH, 3, padding=1),
]


class Generated(nn.Module):
    def __init__(self, seed):
        super().__init__()
        draw, self.steps = random.Random(seed), []
        self.layers = nn.ModuleDict()
        for index in range(12):
            arity = draw.choice([1, 1, 2])
            layer = draw.choice(BINARY if arity == 2 else UNARY)()
            if isinstance(layer, nn.Module):
                self.layers[str(index)], layer = layer, str(index)
            self.steps.append((layer, [index, draw.randint(0, index)][:arity]))
        for parameter in self.parameters():
            if parameter.ndim == 1:
                nn.init.uniform_(parameter, -1, 1)

    def forward(self, features):
        maps = [features]
        for layer, sources in self.steps:
            function = self.layers[layer] if isinstance(layer, str) else layer
            maps.append(function(*(maps[source] for source in sources)))
        return maps[-1], maps[5]


@pytest.mark.parametrize("seed", range(60))
def test_a_generated_graph_matches(seed):
    model, features = Generated(seed), torch.randn(2, WIDTH, 8, 10)
    assert_same(model, features)
    assert_same(model.eval(), features)
    with torch.no_grad():
        assert_same(model, features, prepare=fastsod.optimize)
        assert_same(model, features, prepare=freeze)
