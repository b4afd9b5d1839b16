"""What `optimize` promises of the module that it returns, and of the one that it is given."""

import copy
import pickle
import random

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parametrizations, prune
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import fastsod
from fastsod.graph.views import ran_as_one_graph
from fastsod.models import load_model
from fastsod.models.own import OwnNetwork
from tests.graph.comparing import assert_same


def block():
    return nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU())


@pytest.fixture
def features():
    return torch.randn(2, 8, 9, 9)


def test_the_view_shares_all_state_and_the_model_stays_stock(features):
    fast = fastsod.optimize(model := block())
    assert isinstance(fast, nn.Sequential)
    assert list(fast.state_dict()) == list(model.state_dict())
    assert all(a is b for a, b in zip(fast.parameters(), model.parameters(), strict=True))
    assert "batch_norm_act" not in type(model(features).grad_fn).__name__
    assert fast(features).is_contiguous()
    assert model[1].num_batches_tracked == 2
    fast.eval().double()
    assert not model[1].training
    torch.testing.assert_close(fast(features.double()), model(features.double()))


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model[1].eval(),
        lambda model: setattr(model[1], "eps", 3.0),
        lambda model: setattr(model[0], "bias", None),
        lambda model: setattr(model[0], "weight", nn.Parameter(torch.randn(8, 8, 3, 3))),
        lambda model: model.__setitem__(2, nn.GELU()),
        lambda model: model.append(nn.Tanh()),
        lambda model: model[0].register_forward_hook(lambda _, __, out: -out),
        lambda model: prune.l1_unstructured(model[0], "weight", 0.5),
        lambda model: parametrizations.weight_norm(
            model[0]
        ).parametrizations.weight.original0.data.neg_(),
    ],
)
@pytest.mark.parametrize("through_view", [False, True])
def test_a_later_change_is_seen(features, change, through_view):
    fast = fastsod.optimize(model := block())
    fast(features)
    change(fast if through_view else model)
    for _ in range(2):
        torch.testing.assert_close(fast(features), model(features), atol=1e-4, rtol=0)
        with torch.no_grad():
            for parameter in model.parameters():
                parameter.add_(torch.rand_like(parameter))


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda item: pickle.loads(pickle.dumps(item))]
)
def test_a_copy_is_optimised_and_has_its_own_weights(features, duplicate):
    expected = (fast := fastsod.optimize(block()))(features)
    other = duplicate(fast)
    nn.init.zeros_(fast[0].weight)
    torch.testing.assert_close(other(features), expected, atol=0, rtol=0)


class Odd(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.block, self.function, self.calls = block(), function, 0

    def forward(self, features):
        return self.function(self, features)


def counting(self, x):
    self.calls += 1
    return self.block(x) * self.calls


def without_gradient(self, x):
    with torch.no_grad():
        fixed = self.block(x)
    return self.block(x) * fixed


def writing_into_a_view(self, x):
    out = self.block[0](x)
    out[:, :4].mul_(3)
    return out.relu()


def writing_into_a_residual(self, x):
    out = self.block[0](x * 2)
    residual = x + 1
    alias = residual.view_as(x)
    alias += out
    return out + residual


class Reversed(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.view_as(x))
    backward = staticmethod(lambda _, grad: -grad)


ODDITIES = {
    "a branch on values": lambda self, x: self.block(x if x.sum() > 0 else -x),
    "a branch on a shape": lambda self, x: self.block(x[..., :5] if x.shape[3] > 8 else x),
    "a test of a type": lambda self, x: self.block(x) * (1 + isinstance(x.chunk(2), tuple)),
    "a test of a tensor": lambda self, x: self.block(x) * (1 + isinstance(x, torch.Tensor)),
    "an autograd Function": lambda self, x: Reversed.apply(self.block(x)),
    # Stopping early would decide by chance whether the second run updates the statistics too.
    "checkpointing": lambda self, x: checkpoint(
        self.block, x, use_reentrant=False, early_stop=False
    ),
    "no_grad": without_gradient,
    "a write into a view": writing_into_a_view,
    "a write into a residual": writing_into_a_residual,
    "an unusual resize": lambda self, x: F.interpolate(self.block(x), None, 1.7, "bicubic"),
}


@pytest.mark.parametrize("name", ODDITIES)
def test_odd_python_runs_right_and_its_layers_keep_their_kernels(features, name):
    assert_same(model := Odd(ODDITIES[name]), features)
    assert ("block.0", "conv", None) in fastsod.explain(model, features)


@pytest.mark.parametrize(
    "function",
    [
        counting,
        lambda self, x: self.block(x) * random.random(),
        lambda self, x: self.block(x) * torch.rand(1),
    ],
)
def test_what_differs_between_calls_is_not_made_constant(features, function):
    def three_calls(module):
        random.seed(0)
        torch.manual_seed(0)
        return [module(features) for _ in range(3)]

    model = Odd(function)
    torch.testing.assert_close(
        three_calls(fastsod.optimize(copy.deepcopy(model))), three_calls(model)
    )


def test_explain_names_the_reasons_and_changes_nothing(features):
    model = nn.Sequential(block(), nn.GELU(), nn.Conv2d(8, 8, 2))
    model.to(memory_format=torch.channels_last)
    before, seed = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    assert str(fastsod.explain(model, features)).splitlines() == [
        "On fastsod's kernels:",
        "  1 × conv (0.0)",
        "  1 × batch_norm (0.1)",
        "As written:",
        "  1 × gelu: fastsod has no kernel for it (1)",
        "  1 × conv: its kernel is not 1×1, 3×3, 5×5 or 7×7, with one stride and dilation (2)",
    ]
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)
    assert torch.equal(torch.get_rng_state(), seed)


@pytest.mark.parametrize("name", ["dmsf", "dmsf-lite", "wgi", "wgi-lite"])
def test_each_of_our_networks_is_one_graph(name):
    model = fastsod.create_model(name, pretrained_backbone=False)
    inputs = [torch.rand(2, width, 64, 64) for width in (3, 1)[: 1 + model.reads_depth]]
    assert not [step for step in fastsod.explain(model, *inputs) if step.op == "forward"]


@pytest.mark.parametrize("prepare", [lambda model: model, fastsod.optimize])
def test_hooks_and_the_flop_counter_see_every_layer(prepare):
    model, called = load_model("bundled").train(), set()
    convolutions = {layer for layer in model.modules() if isinstance(layer, nn.Conv2d)}
    for layer in convolutions:
        layer.register_forward_hook(lambda own, *_: called.add(id(own.weight)))
    prepare(model)(torch.rand(2, 3, 64, 64))
    assert len(called) == len(convolutions) == 116

    full = prepare(fastsod.create_model("dmsf", pretrained_backbone=False).eval())
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        full(torch.rand(1, 3, 224, 224))
    assert 38 <= counter.get_total_flops() / 2e9 < 42


def test_the_profiler_sees_a_predictors_convolutions():
    predictor = fastsod.Predictor(device="cpu")
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        predictor(torch.zeros(64, 64, 3, dtype=torch.uint8).numpy())
    assert sum(event.name == "fastsod::conv2d_inference" for event in profile.events()) > 60


def test_an_optimised_module_can_be_compiled(features):
    compiled = torch.compile(
        fastsod.optimize(model := block()), backend="aot_eager", fullgraph=True
    )
    torch.testing.assert_close(compiled(features), model(features))


def test_only_a_module_is_taken():
    with pytest.raises(fastsod.InputError, match=r"takes a torch\.nn\.Module, not function"):
        fastsod.optimize(block)


def test_a_transformers_heads_get_the_attention_kernel():
    class Attention(torch.nn.Linear):
        def forward(self, tokens):
            heads = super().forward(tokens).unflatten(2, (3, 2, 8)).permute(2, 0, 3, 1, 4)
            mixed = torch.nn.functional.scaled_dot_product_attention(heads[0], heads[1], heads[2])
            return mixed.transpose(1, 2).flatten(2)

    layer, tokens = Attention(16, 48), torch.randn(2, 130, 16, requires_grad=True)
    ours, stock = fastsod.optimize(layer)(tokens), layer(tokens)
    grads = [torch.autograd.grad(out.square().sum(), tokens) for out in (ours, stock)]
    torch.testing.assert_close((ours, grads[0]), (stock, grads[1]))
    assert ("attention", None) in [
        (item.op, item.reason) for item in fastsod.explain(layer, tokens)
    ]


@pytest.mark.parametrize("draws", [False, True])
def test_only_a_pure_network_of_ones_own_may_be_replayed(draws):
    class Scaled(torch.nn.Conv2d):
        def forward(self, image):
            return super().forward(image) * (random.random() if draws else 2)

    view = fastsod.optimize(OwnNetwork(Scaled(3, 1, 1), 64))
    random.seed(0)
    view(torch.rand(1, 3, 8, 8))
    assert ran_as_one_graph(view.stored) != draws
    twin = random.Random(0)
    assert random.random() == [twin.random(), twin.random()][draws]  # Tracing drew nothing.
