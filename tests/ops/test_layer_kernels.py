"""The CPU kernels of the ordinary layers against stock PyTorch, which is their reference."""

import pytest
import torch
from torch import nn

import fastsod
from fastsod.ops import convolution_schemes
from fastsod.ops.convolution import Filter
from fastsod.ops.depthwise import StridedFilter
from fastsod.ops.lstm import lstm_gates
from fastsod.ops.normalisation import normalise
from fastsod.ops.pooling import max_pool
from fastsod.ops.resampling import resize, sum_resized_taps
from tests.backends import CPP, REFERENCE, assert_matches_reference, run_on

pytestmark = [
    pytest.mark.parametrize("target", CPP),
    pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=["fp32", "bf16"]),
]
ACTIVATIONS = {"none": lambda: None, "relu": nn.ReLU, "prelu": nn.PReLU, "swish": nn.Hardswish}
# The largest relative error of a result or gradient, in roundings of the map's type, by tile.
ROUNDINGS = {
    torch.float32: {(1, 1): 4, (3, 1): 4, (5, 1): 4, (3, 2): 8, (3, 4): 16, (5, 2): 16},
    torch.bfloat16: {(1, 1): 0.4, (3, 1): 0.4, (5, 1): 0.4, (3, 2): 0.6, (5, 2): 0.6},
}


@pytest.mark.parametrize(
    "sizes",
    [(2, 3, 17, 9, 11, 1), (1, 70, 131, 7, 5, 3), (3, 5, 1, 1, 2, 2), (1, 260, 256, 5, 6, 1)],
    ids=str,
)
def test_every_convolution_scheme_and_its_stated_error(target, dtype, sizes, threads, monkeypatch):
    batch, inputs, outputs, height, width, dilation = sizes

    def op(features, weight, bias, residual):
        return Filter(weight, bias, dilation)(features, residual=residual)

    for (side, tile), roundings in ROUNDINGS[dtype].items():
        monkeypatch.setattr(convolution_schemes, "_best_tile", lambda *_, tile=tile: tile)
        grad_out = torch.randn(batch, outputs, height, width).to(dtype)
        weight = torch.randn(outputs, inputs, side, side) / (side * inputs**0.5)
        arguments = [
            torch.randn(batch, inputs, height, width),
            weight,
            torch.randn(outputs),
            grad_out / 8,
        ]
        arguments = [item.to(dtype) for item in arguments]
        exact = run_on(REFERENCE, op, arguments, grad_out, torch.float64)
        for actual, expected in zip(
            run_on(target, op, arguments, grad_out, dtype), exact, strict=True
        ):
            # A norm of few numbers is small by chance. Taps that meet only padding add none.
            chance = 1 + 4 / expected.count_nonzero() ** 0.5
            allowed = roundings * torch.finfo(dtype).eps * chance
            assert (actual - expected).norm() <= allowed * expected.norm(), (side, tile)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("side", [1, 3])
def test_a_fixed_filter_joins_its_parts_and_activates(target, dtype, activation, side, threads):
    def op(weight, bias, residual, *parts):
        module = ACTIVATIONS[activation]()
        with torch.no_grad():
            out = Filter(weight, bias, is_fixed=True)(
                parts, module and module.to(bias.dtype), residual
            )
        return out + 0 * bias.sum()

    parts = [torch.randn(2, width, 19, 23) for width in (5, 16, 18)]
    assert_matches_reference(
        op,
        [torch.randn(40, 39, side, side) / 9, torch.randn(40), torch.randn(2, 40, 19, 23), *parts],
        target,
        dtype,
    )


@pytest.mark.parametrize(("side", "stride"), [(3, 1), (3, 2), (5, 1), (5, 2)])
@pytest.mark.parametrize("size", [(1, 2), (23, 30)], ids=str)
def test_depthwise(target, dtype, side, stride, size, threads):
    arguments = [torch.randn(3, 21, *size), torch.randn(21, 1, side, side), torch.randn(21)]
    assert_matches_reference(
        lambda x, *rest: StridedFilter(*rest, stride, False)(x), arguments, target, dtype
    )


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("is_training", [True, False])
def test_batch_norm_and_its_running_statistics(target, dtype, activation, is_training, threads):
    def op(features, weight, bias, slope):
        norm, module = (
            nn.BatchNorm2d(21).to(features.dtype).train(is_training),
            ACTIVATIONS[activation](),
        )
        norm._parameters.update(weight=weight, bias=bias)
        if activation == "prelu":
            module._parameters.update(weight=slope)
        with torch.set_grad_enabled(is_training):
            out = normalise(features, norm, module)
        return out + (norm.running_mean + norm.running_var + 0 * bias)[:, None, None]

    # Few distinct values, so that none lies within a rounding of an activation's corner.
    features = torch.randint(-2, 3, (3, 21, 25, 29)) + 3.0
    arguments = [features, torch.ones(21), torch.rand(21) / 4 + 0.2, torch.tensor([0.25])]
    assert_matches_reference(op, arguments, target, dtype)


def test_a_convolution_remakes_its_normalised_input(target, dtype):
    def op(features, weight):
        norm = nn.BatchNorm2d(16).to(features.dtype)
        return Filter(weight)(normalise(features, norm, None)) + Filter(weight)(
            normalise(features, norm, None).mul_(2)
        )

    assert_matches_reference(
        op, [torch.randn(2, 16, 9, 9), torch.randn(8, 16, 1, 1)], target, dtype
    )


@pytest.mark.parametrize(
    "window", [(2, 2, 0, False), (2, 2, 0), (3, 2, 0), (3, 1, 1), (4, 4, 0)], ids=str
)
def test_pooling_breaks_ties_and_passes_nan_as_torch_does(target, dtype, window, threads):
    features = torch.randint(4, (2, 19, 35, 22)).float()
    features[0, 3, 5, 5] = torch.nan
    grad_out = torch.randint_like(max_pool(features, *window), 9)
    results = (
        run_on(own, lambda x: max_pool(x, *window), [features], grad_out, dtype)
        for own in (target, REFERENCE)
    )
    torch.testing.assert_close(*results, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("size", [(1, 3), (12, 18), (41, 50)], ids=str)
@pytest.mark.parametrize("function", [resize, sum_resized_taps])
def test_resampling(target, dtype, function, size, align_corners, threads):
    assert_matches_reference(
        lambda x: function(x, size, align_corners), [torch.randn(2, 19, 6, 9)], target, dtype
    )


@pytest.mark.parametrize("scale", [1e-3, 1, 100])
@pytest.mark.parametrize("has_cell", [False, True])
def test_lstm_gates(target, dtype, scale, has_cell, threads):
    arguments = [
        scale * torch.randn(2, 4 * 19, 30, 31),
        scale * torch.randn(2, 19, 30, 31) if has_cell else None,
    ]
    for result in range(3):
        assert_matches_reference(
            lambda *inputs, at=result: (
                lstm_gates(*inputs)[at] + 0 * sum(i.mean() for i in inputs if i is not None)
            ),
            arguments,
            target,
            dtype,
        )


def test_a_map_that_does_not_fit_never_reaches_the_kernel(target, dtype):
    convolve, features = (
        Filter(torch.ones(4, 6, 1, 1), is_fixed=True),
        torch.ones(1, 3, 5, 5, dtype=dtype),
    )
    with fastsod.use_backend(target.backend):
        for arguments in (
            [features],
            [[features, features[..., 1:]]],
            [[features] * 2, None, features],
        ):
            with pytest.raises(fastsod.InputError, match="must have"):
                convolve(*arguments)
