"""Other people's modules in a `Predictor`: as a Plan if one can stand for them, else in torch."""

import random
import warnings

import numpy as np
import pytest
import timm
import torch
from torch import nn
from torch.nn import functional as F

import fastsod
from benchmarks.user_networks import ResNetUNet, UNet
from fastsod.inference.plan_engine import PlanEngine
from fastsod.runtime.step import Foreign
from tests.graph.test_families import FAMILIES
from tests.runtime.comparing import assert_plan_matches, kinds_of_steps

SIDE = 64
PHOTOS = [np.random.default_rng(0).integers(0, top, (SIDE, SIDE, 3), np.uint8) for top in (256, 60)]
OUTSIDE = torch.tensor(2.0)


@pytest.mark.parametrize("name", [*FAMILIES, "swin_tiny_patch4_window7_224", "test_vit"])
def test_a_timm_family_matches(name):
    sized = {"img_size": 96} if name.startswith(("swin", "test_vit")) else {}
    model = nn.Sequential(
        timm.create_model(name, num_classes=5, **sized), nn.Unflatten(1, (5, 1, 1))
    )
    kinds = kinds_of_steps(assert_plan_matches(model, torch.rand(1, 3, 96, 96), is_native=False))
    assert kinds.count(Foreign) < len(kinds) / 4


@pytest.mark.parametrize("make", [lambda: UNet((8, 16, 24)), lambda: ResNetUNet("resnet18")])
def test_a_usual_network_is_native_throughout(make):
    assert_plan_matches(make(), torch.rand(1, 3, 64, 96))


class Custom(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.first, self.last = nn.Conv2d(3, 8, 3, padding=1), nn.Conv2d(8, 1, 1)
        self.function = function
        self.register_buffer("total", torch.zeros(()))

    def forward(self, image):
        return [self.last(self.function(self, self.first(image))), None]


def written_in_place(_, x):
    x[:, :2] = 0
    x += 1
    return x.clamp_(max=1.2)


def filled_zeros(_, x):
    total = torch.zeros_like(x)
    total += x
    return total


def written_through_a_view(_, x):
    x[:, :2].mul_(5)
    return x


def view_of_what_is_written(_, x):
    view = x[:, :1]
    x.relu_()
    return x + view


def written_into_part_of_a_constant(_, x):
    total = torch.ones(x.shape)
    total[:, :2].add_(x[:, :2])
    return total


def counting(self, x):
    self.total += 1
    return x * self.total


def remembering(self, x):
    self.before, before = x, getattr(self, "before", 0)
    return x + before


def scripted(_, x):
    with warnings.catch_warnings(action="ignore"):
        return torch.jit.CompilationUnit("def f(x):\n    return x * x\n").f(x)


AS_A_PLAN = {
    "shapes": lambda _, x: x.view(x.shape[0], -1).view_as(x) * (2 if x.size(2) > 9 else 3),
    "constants": lambda _, x: x + torch.arange(x.shape[3]).to(x) / SIDE,
    "no kernel": lambda _, x: F.group_norm(x, 2).flip(3) / (1 + x.abs()),
    "maxima": lambda _, x: x * x.max(1, keepdim=True)[0],
    "scaled sum": lambda _, x: torch.add(x, x.relu(), alpha=3),
    "keywords": lambda _, x: torch.sigmoid(input=x) + x.mean(dim=1, keepdim=True),
    "rounded division": lambda _, x: torch.div(x, 1e3, rounding_mode="floor") * 0 + x,
    "fixed indices": lambda _, x: x[:, [1, 0, 2, 3, 4, 5, 7, 6]].mT,
    "products": lambda _, x: (x @ x.mT / SIDE).softmax(-1) @ x,
    "weights of the input": lambda _, x: F.conv2d(x, x[0, :, :8, :1, None].transpose(0, 1)),
    "many axes": lambda _, x: x.view(2, 4, 8, 8, 8, 8).permute(5, 3, 1, 4, 2, 0).reshape_as(x),
    "scalar": lambda _, x: x - (2 * x.mean()).sigmoid(),
    "in place": written_in_place,
    "filled zeros": filled_zeros,
}
IN_TORCH = {
    "branch": lambda _, x: x if x.std() > 0.2 else -x,
    "number": lambda _, x: x / x.max().item(),
    "numpy": lambda _, x: torch.from_numpy(x.detach().numpy() * 2),
    "mask": lambda _, x: x * len(x[x > 0]) / x.numel(),
    "places": lambda _, x: x * x.nonzero().shape[0] / x.numel(),
    "doubles": lambda _, x: x.double().square().float(),
    "global": lambda _, x: x * OUTSIDE,
    "strides": lambda _, x: x.contiguous().as_strided(x.shape, (0, 1, 8, 8 * SIDE)),
    "script": scripted,
    "through a view": written_through_a_view,
    "stale view": view_of_what_is_written,
    "part of a constant": written_into_part_of_a_constant,
    "through data": lambda _, x: (x.data.mul_(3), x)[1],
    "inference mode": torch.inference_mode()(lambda _, x: (2 * x).add_(1)),
    "counter": counting,
    "memory": remembering,
}


@pytest.mark.parametrize("name", [*AS_A_PLAN, *IN_TORCH])
def test_whatever_a_module_does_it_is_predicted_right(name):
    model = Custom((AS_A_PLAN | IN_TORCH)[name])
    predictor = fastsod.Predictor(model, "cpu", "fp32", image_size=SIDE)
    for photo in PHOTOS:
        actual = predictor(photo)
        with torch.no_grad():
            image = torch.tensor(photo).permute(2, 0, 1)[None] / 255
            np.testing.assert_allclose(actual, model(image)[0][0, 0].sigmoid(), atol=2e-5)
    assert isinstance(predictor.engine, PlanEngine) == (name in AS_A_PLAN), (
        predictor.runner.obstacle
    )


@pytest.mark.parametrize("noise", [torch.rand_like, lambda _: random.random()])
def test_noise_is_drawn_at_every_call(noise):
    predictor = fastsod.Predictor(Custom(lambda _, x: x * noise(x)), "cpu", "fp32")
    assert (predictor(PHOTOS[0]) != predictor(PHOTOS[0])).any()


def test_hooks_fire_at_every_call():
    model, calls = Custom(lambda _, x: x), []
    model.first.register_forward_hook(lambda *_: calls.append(1))
    predictor = fastsod.Predictor(model, "cpu")
    for photo in PHOTOS:
        predictor(photo)
    assert len(calls) == 2


def test_an_optimised_module_is_lowered_as_it_was_written():
    model = UNet((8, 16))
    plain, fast = (fastsod.Predictor(own, "cpu") for own in (model, fastsod.optimize(model)))
    with torch.inference_mode(), torch.autocast("cpu"):
        np.testing.assert_array_equal(fast(PHOTOS[0]), plain(PHOTOS[0]))
    assert isinstance(fast.engine, PlanEngine)


def test_a_second_argument_is_depth():
    class WithDepth(nn.Module):
        def forward(self, image, depth, unused=None):
            return depth - image[:, :1]

    predictor = fastsod.Predictor(WithDepth(), "cpu", "fp32", "bright", image_size=SIDE)
    depth = np.linspace(0, 1, SIDE * SIDE, dtype=np.float32).reshape(SIDE, SIDE)
    expected = torch.tensor(predictor.prepare(PHOTOS[0], depth).depth - PHOTOS[0][..., 0] / 255)
    np.testing.assert_allclose(predictor(PHOTOS[0], depth), expected.sigmoid(), atol=1e-6)
    with pytest.raises(fastsod.InputError, match="need depth"):
        predictor(PHOTOS[0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": nn.Conv2d(3, 2, 1)}, r"logits of shape \(B, 1, h, w\).*\(1, 2, 256, 256\)"),
        ({"weights": nn.MultiheadAttention(4, 1)}, "needs query, key, value"),
        ({"weights": {"a": 1}}, "a path or a torch.nn.Module, not dict"),
        ({"weights": nn.Conv2d(3, 1, 1), "image_size": 9}, "image size must be"),
        ({"threads": 0}, "threads must be"),
    ],
)
def test_a_mistake_is_named(options, message):
    with pytest.raises(fastsod.InputError, match=message):
        fastsod.Predictor(**options)(PHOTOS[0])
