"""Plans on every build of the kernels, at sizes that end inside vectors, tiles and bands."""

import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import fastsod
from benchmarks.user_networks import LinearProbe
from fastsod.data.shrinking import resize
from fastsod.nn import NonLocalBlock, WGIFusion
from fastsod.nn.conv_lstm import ConvLSTMCell
from fastsod.nn.layers import UpsampledConv
from fastsod.runtime.enlarging import enlarge
from fastsod.runtime.matting import apply_colour_rules
from fastsod.runtime.plan import Plan
from fastsod.runtime.workspace import Workspace
from tests.backends import CPP
from tests.graph.test_generated import WIDTH, Generated
from tests.runtime.comparing import assert_plan_matches, blueprint_of, run

pytestmark = pytest.mark.parametrize("target", CPP)
ACTIVATIONS = [
    *(nn.ReLU, nn.ReLU6, nn.Hardswish, nn.SiLU, nn.GELU, nn.LeakyReLU, nn.Sigmoid, nn.Tanh),
    *(nn.Hardsigmoid, nn.Identity),
]


class Of(nn.Module):
    """function(*layers, *inputs)"""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)
        for name, tensor in self.state_dict().items():
            if tensor.ndim == 1:
                nn.init.uniform_(tensor, 0.5 if name.endswith("var") else -1, 1)

    def forward(self, *inputs):
        return self.function(*self.layers, *inputs)


def kernels_of(blueprint, backend):
    plan = Plan(blueprint, backend, in_bfloat=False)
    return [call[0] for call in Workspace(plan, list(plan.outputs), 2).calls]


@pytest.mark.parametrize("seed", range(40))
def test_a_generated_graph_matches(target, seed):
    features = torch.randn(1 + seed % 2, WIDTH, 6 + 2 * (seed % 5), 10)
    assert_plan_matches(Generated(seed), features, backends=[target.backend], is_native=False)


@pytest.mark.parametrize("seed", range(30))
def test_a_bottleneck_is_one_call(target, seed):
    draw = random.Random(seed).choice
    inputs, wide, side, stride = (
        draw([2, 16, 22]),
        draw([24, 70, 400]),
        draw([3, 5, 7]),
        draw([1, 2]),
    )
    expands, projects = [(True, True), (True, False), (False, True)][seed % 3]
    wide = wide if expands else inputs
    block = nn.Sequential(
        *[nn.Conv2d(inputs, wide, 1), draw(ACTIVATIONS)()] * expands,
        *(nn.Conv2d(wide, wide, side, stride, side // 2, groups=wide), draw(ACTIVATIONS)()),
        *[nn.Conv2d(wide, inputs, 1)] * projects,
    )
    model = Of(lambda block, x: block(x) + x if projects and stride == 1 else block(x), block)
    features = 3 * torch.randn(1, inputs, draw([1, 5, 23]), draw([1, 9, 53]))
    blueprint = assert_plan_matches(model, features, backends=[target.backend])
    assert kernels_of(blueprint, target.backend) == ["bottleneck"]


@pytest.mark.parametrize("seed", range(30))
def test_a_convolution_of_parts_with_a_residual_is_finished_in_its_kernel(target, seed):
    draw = random.Random(seed).choice
    widths = draw([[1], [2], [3], [4], [18], [6, 10], [5, 3], [5, 16, 18], [300, 530]])
    side, stride = draw([(1, 1), (1, 1), (1, 2), (3, 1), (3, 2), (5, 1), (7, 2)])
    outputs, size = draw([1, 7, 16, 40, 150]), draw([(1, 1), (3, 7), (19, 21)])
    conv = nn.Conv2d(sum(widths), outputs, side, stride, side // 2)
    model = Of(
        lambda conv, activation, residual, *parts: activation(conv(torch.cat(parts, 1)) + residual),
        *(conv, ACTIVATIONS[seed % len(ACTIVATIONS)]()),
    )
    residual = torch.randn(2, outputs, *(-(-length // stride) for length in size))
    parts = [torch.randn(2, width, *size) for width in widths]
    blueprint = assert_plan_matches(model, residual, *parts, backends=[target.backend])
    assert len(blueprint.steps) == len(parts) + 2


@pytest.mark.parametrize(("width", "size"), [(16, (70, 61)), (22, (45, 90)), (130, (33, 15))])
def test_a_decoder_level_runs_in_bands(target, width, size):
    def decode(norm, merge, head, skip, coarse):
        upsampled = F.interpolate(coarse, size, mode="bilinear")
        return head(merge(torch.cat([norm(skip).relu(), upsampled], 1)).relu()).sigmoid()

    model = Of(
        decode, nn.BatchNorm2d(width), nn.Conv2d(width + 8, width, 1), nn.Conv2d(width, 1, 1)
    )
    inputs = torch.randn(1, width, *size), torch.randn(1, 8, 9, 11)
    blueprint = assert_plan_matches(model, *inputs, backends=[target.backend])
    assert kernels_of(blueprint, target.backend) == ["convolve", "bands"]


@pytest.mark.parametrize(("side", "width", "heads"), [(28, 24, 2), (98, 66, 3)])
def test_a_transformer_block_is_seven_calls(target, side, width, heads):
    def model(depth):
        return LinearProbe(side, embed_dim=width, num_heads=heads, depth=depth)

    images = torch.rand(1, 3, side, side)
    deep = assert_plan_matches(model(2), images, backends=[target.backend])
    assert len(deep.steps) - len(blueprint_of(model(1), images).steps) == 7


def lstm(cell, x):
    gates = cell.read(x)
    return list(cell(gates, cell(gates, None)))


BETWEEN = {
    "gate": lambda: Of(
        lambda conv, x: x * conv(x.mean((2, 3), True)).sigmoid(), nn.Conv2d(22, 22, 1)
    ),
    "mean": lambda: Of(lambda x: F.adaptive_avg_pool2d(torch.cat([x] * 7, 1), 1)),
    "softmax": lambda: Of(lambda x: [(9 * x).softmax(1), F.softmax(x, -1)]),
    "arithmetic": lambda: Of(lambda x: torch.addcmul(1 - x, x[:, :1], -x.transpose(0, 0) / 3) - x),
    "transposed": lambda: Of(lambda x: x.transpose(1, 3).flatten(1, 2)[:, None, ::2] * 2),
    "joined": lambda: Of(lambda x: [torch.cat([x, x.relu()], axis) for axis in range(4)]),
    "pools": lambda: Of(
        lambda x: [F.max_pool2d(x, 3, 2, 1, 1, True), F.avg_pool2d(x, (3, 2), 2, 1)]
    ),
    "resized": lambda: Of(lambda x: [F.adaptive_avg_pool2d(x, (None, 3)), F.pad(x, (1, -2, 0, 3))]),
    "slopes": lambda: Of(lambda a, b, x: b(a(x)), nn.PReLU(22), nn.PReLU()),
    "patches": lambda: Of(
        lambda a, b, x: b(a(x[:1])), nn.Conv2d(22, 9, 4, 4), nn.ConvTranspose2d(9, 5, 2, 2)
    ),
    "norm": lambda: Of(lambda norm, x: norm(x.movedim(1, -1) + 9), nn.LayerNorm(22)),
    "lstm": lambda: Of(lstm, ConvLSTMCell(22, 5)),
    "attention": lambda: Of(lambda block, x: block(x), NonLocalBlock(22, 10, 6)),
    "wgi": lambda: Of(lambda wgi, x: wgi(x, x.relu(), x[:, :7]), WGIFusion(22, 7, groups=2)),
    "taps": lambda: Of(lambda conv, x: conv(x, (20, 31)), UpsampledConv(22, False)),
}


@pytest.mark.parametrize("name", BETWEEN)
def test_a_layer_between_convolutions_has_a_kernel(target, name):
    assert_plan_matches(BETWEEN[name](), torch.randn(3, 22, 13, 17), backends=[target.backend])


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_an_activation_is_right_over_its_range_and_keeps_nan(target, activation):
    x = torch.cat([torch.linspace(-30, 30, 6001), torch.tensor([torch.nan])]).view(1, 1, 1, -1)
    model = Of(lambda function, x: function(x * 1), activation())
    (ours,) = run(Plan(blueprint_of(model, x), target.backend, False), [x], 1)
    torch.testing.assert_close(
        ours.double(), model(x.double()), rtol=5e-7, atol=5e-7, equal_nan=True
    )


def with_reference(target, function, *arguments):
    with fastsod.use_backend(target.backend):
        ours = function(*arguments, 3)
    with fastsod.use_backend("reference"):
        return ours, function(*arguments)


@pytest.mark.parametrize("resampling", ["bilinear", "area"])
def test_shrinking_is_pillows_filter(target, resampling):
    draw = np.random.default_rng(0)
    for turn in range(40):
        source, size = (tuple(draw.choice([1, 2, 7, 64, 100, 333], 2).tolist()) for _ in range(2))
        values = draw.integers(0, 256, source + [(), (2,), (3,), (4,)][turn % 4], np.uint8)
        ours, exact = with_reference(target, resize, values.astype(np.float32), size, resampling)
        np.testing.assert_allclose(ours, exact, atol=1e-3)
        levels, _ = with_reference(target, resize, values, size, resampling)
        assert levels.dtype == np.uint8
        assert np.abs(levels - exact).max() < 0.501


def test_enlarging_is_bilinear_interpolation(target):
    draw = np.random.default_rng(0)
    for _ in range(40):
        source, size = (tuple(draw.choice([1, 2, 7, 64, 100, 333], 2).tolist()) for _ in range(2))
        rules = draw.random((4, *source), np.float32)
        np.testing.assert_allclose(*with_reference(target, enlarge, rules[0], size), atol=1e-6)
        photo = draw.integers(0, 256, (*size, 3), np.uint8)
        ours, exact = with_reference(target, apply_colour_rules, 3 * rules - 1, photo)
        assert np.abs(ours.astype(int) - exact).max() <= 1
        assert (ours != exact).sum() <= 1 + ours.size / 500


def test_a_map_that_is_read_at_another_width_is_not_cut_into_bands(target):
    def reread(first, second, x):
        values = first(x).movedim(1, -1).flatten()
        return second(values[: 80 * 70 * 8].view(1, 80, 70, 8).movedim(-1, 1))

    model = Of(reread, nn.Conv2d(6, 16, 1), nn.Conv2d(8, 4, 1))
    assert_plan_matches(model, torch.randn(1, 6, 80, 70), backends=[target.backend])
