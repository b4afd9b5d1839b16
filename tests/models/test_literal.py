"""With the same weights, each network gives what the paper's literal one does."""

import copy
from dataclasses import replace

import pytest
import timm
import torch

import fastsod
from benchmarks.twins import calibrate, literal_names, random_inputs, twins
from fastsod.inference.networks import blueprint_of
from fastsod.inference.torch_engine import TorchEngine
from fastsod.models.encoders.loading import Backbone
from fastsod.models.encoders.mobilenet import MobileNetV3
from fastsod.ops.placement import Placement
from fastsod.runtime.plan import Plan
from fastsod.runtime.step import Foreign
from fastsod.testing.agreement import full_precision
from tests.backends import HAS_GPU
from tests.runtime.comparing import kinds_of_steps, run


@pytest.fixture(scope="module", params=["dmsf", "wgi"])
def pair(request):
    torch.manual_seed(0)
    model, literal = twins(request.param)
    if not model.reads_depth:
        model.encoder.dropout = literal.encoder.dropout = torch.nn.Identity()
    return model, literal, random_inputs(model, 2, 48)


def results(network, inputs, dtype, names, prepare=lambda network: network):
    """The heads, then all gradients, then the running statistics, each as one vector."""
    network = copy.deepcopy(network).to(torch.promote_types(dtype, torch.float32)).train()
    with torch.autocast("cpu", enabled=dtype == torch.bfloat16):
        outputs = prepare(network)(*(item.to(next(network.parameters()).dtype) for item in inputs))
    heads = [head for maps in outputs for head in maps]
    sum((head.double() - 1).square().mean() for head in heads).backward()
    state = network.state_dict(keep_vars=True)
    gradients = [state[name].grad for name in names if state[name].requires_grad]
    statistics = [state[name] for name in names if "running" in name]
    return [
        torch.cat([item.detach().double().flatten() for item in group])
        for group in (heads, gradients, statistics)
    ]


def test_outputs_gradients_and_statistics(pair):
    model, literal, inputs = pair
    names = literal_names(model)
    exact = results(literal, inputs, torch.float64, names.values())
    for prepare in (lambda plain: plain, fastsod.optimize):
        ours = results(model, inputs, torch.float64, names, prepare)
        for actual, expected in zip(ours, exact, strict=True):
            assert (actual - expected).norm() <= 1e-9 * expected.norm()
    for dtype in (torch.float32, torch.bfloat16):
        ours, stock = (
            results(model, inputs, dtype, names, fastsod.optimize),
            results(literal, inputs, dtype, names.values()),
        )
        for actual, theirs, expected in zip(ours, stock, exact, strict=True):
            assert (actual - expected).norm() <= 4 * (theirs - expected).norm()


@pytest.mark.parametrize("device", ["cpu", *["cuda"] * HAS_GPU])
def test_the_torch_engine_folds_and_packs(pair, device):
    model, literal, inputs = copy.deepcopy(pair)
    engine = TorchEngine(copy.deepcopy(model).to(device).eval(), Placement.choose(device, "fp32"))
    for turn in range(5):  # On a GPU, the later ones are replayed.
        inputs = [item.roll(turn, 3) for item in inputs]
        with torch.no_grad(), full_precision():
            expected = literal.eval()(*inputs)[0][0].sigmoid()
            actual = engine.run(*(item.to(device) for item in inputs))["saliency"].cpu()
        assert (actual - expected).abs().max() < expected.std() / 200


def test_a_plan_is_native_throughout_and_matches_the_literal_network(pair):
    model, literal, inputs = copy.deepcopy(pair)
    model.config = replace(model.config, image_size=48)
    blueprint, inputs = blueprint_of(model.eval()), [item[:1] for item in inputs]
    assert Foreign not in kinds_of_steps(blueprint)
    with torch.no_grad():
        expected = literal.eval()(*inputs)[0][0].sigmoid()
    actual = run(Plan(blueprint, "auto", in_bfloat=False), inputs, threads=2)[0]
    assert (actual - expected).abs().max() < expected.std() / 200


def test_our_mobilenet_is_timms(monkeypatch):
    name = "mobilenetv3_large_100"
    theirs = timm.create_model(name, features_only=True, out_indices=range(5))
    monkeypatch.setattr(timm, "create_model", lambda *_, **__: theirs)
    ours, image = (
        MobileNetV3(Backbone(name), pretrained=True).double(),
        torch.rand(2, 3, 45, 70).double(),
    )
    for is_training in (True, False):
        torch.testing.assert_close(
            ours.train(is_training)(image), theirs.double().train(is_training)(image)
        )


def test_the_light_network_traces_whole_and_matches_its_reference():
    calibrate(model := fastsod.create_model("dmsf-lite", pretrained_backbone=False))
    image, weight = torch.rand(2, 3, 96, 64), model.encoder.body.conv_stem.weight
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    traced, eager = (network(image).saliency[0] for network in (compiled, model))
    torch.testing.assert_close(traced, eager)
    gradients = [torch.autograd.grad(out.mean(), weight)[0] for out in (traced, eager)]
    assert torch.dist(*gradients) < 1e-3 * gradients[1].norm()
    with fastsod.use_backend("reference"):
        expected = model.eval()(image).saliency[0].sigmoid()
    engine = TorchEngine(model, Placement.choose("cpu", "fp32"))
    torch.testing.assert_close(engine.run(image)["saliency"], expected, atol=1e-3, rtol=0)
