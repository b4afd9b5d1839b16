"""The CPU kernels of the ordinary layers against stock PyTorch, which is their reference."""

import pytest
import torch

from fastsod.native import conv_schemes
from fastsod.ops.layers import conv_cpu
from fastsod.ops.layers.activation import ACTIVATIONS
from fastsod.ops.layers.batch_norm import batch_norm_act
from fastsod.ops.layers.conv import conv2d, linear
from fastsod.ops.layers.lstm import lstm_gates
from fastsod.ops.layers.max_pool import max_pool2d
from fastsod.ops.layers.resize import MODES, interpolate, sum_resized_taps
from tests.backends import (
    CPP,
    REFERENCE,
    assert_draws_match_reference,
    assert_matches_reference,
    run_on,
)

pytestmark = [
    pytest.mark.parametrize("target", CPP),
    pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=["fp32", "bf16"]),
]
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
    monkeypatch.setattr(conv_cpu, "conv_sizes", conv_schemes.conv_sizes.__wrapped__)

    def op(features, weight, bias, residual):
        return conv2d(features, weight, bias, 1, "same", dilation, residual=residual)

    for (side, tile), roundings in ROUNDINGS[dtype].items():
        monkeypatch.setattr(conv_schemes, "_best_tile", lambda *_, tile=tile: tile)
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


def fused(activation, slope):
    return {"activation": activation, "slope": {"prelu": slope, "leaky_relu": 0.2}.get(activation)}


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("side", [1, 3])
def test_a_packed_filter_joins_its_parts_and_activates(
    target, dtype, activation, side, threads, monkeypatch
):
    # F(4, 3) has a wider bound of its own, to which the test above holds it.
    monkeypatch.setattr(conv_cpu, "conv_sizes", conv_schemes.conv_sizes.__wrapped__)
    monkeypatch.setattr(conv_schemes, "_best_tile", lambda *_: min(side, 2))

    def op(weight, bias, slope, residual, *parts):
        with torch.no_grad():
            options = {"residual": residual, "cache": {}, **fused(activation, slope)}
            out = conv2d(parts, weight, bias, padding="same", **options)
        return out + 0 * bias.sum()

    def draw():
        parts = [torch.randn(2, width, 19, 23) for width in (5, 16, 18)]
        vectors = [torch.randn(40, 39, side, side) / 9, torch.randn(40), torch.tensor([0.25])]
        return [*vectors, torch.randn(2, 40, 19, 23), *parts]

    assert_draws_match_reference(op, draw, 3, target, dtype)


@pytest.mark.parametrize(
    ("side", "stride", "dilation"), [(1, 2, 1), (3, 2, 1), (3, 3, 2), (7, 2, 1)]
)
@pytest.mark.parametrize("size", [(2, 3), (23, 30)], ids=str)
def test_strided_convolutions(target, dtype, side, stride, dilation, size, threads):
    settings = (stride, dilation * (side // 2), dilation)
    arguments = [torch.randn(3, 9, *size), torch.randn(37, 9, side, side), torch.randn(37)]
    assert_matches_reference(lambda *given: conv2d(*given, *settings), arguments, target, dtype)


def test_a_linear_layer_is_a_pointwise_convolution(target, dtype, threads):
    arguments = [torch.randn(3, 50, 21), torch.randn(37, 21), torch.randn(37)]
    assert_matches_reference(linear, arguments, target, dtype)


@pytest.mark.parametrize(("side", "stride"), [(3, 1), (3, 2), (5, 1), (5, 2), (7, 1), (7, 2)])
@pytest.mark.parametrize("size", [(1, 2), (23, 30)], ids=str)
def test_depthwise(target, dtype, side, stride, size, threads):
    arguments = [torch.randn(3, 21, *size), torch.randn(21, 1, side, side), torch.randn(21)]
    assert_matches_reference(
        lambda *given: conv2d(*given, stride, side // 2, groups=21), arguments, target, dtype
    )


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_depthwise_with_a_fused_activation(target, dtype, activation):
    def op(features, weight, bias, slope):
        with torch.no_grad():
            out = conv2d(features, weight, bias, 2, 1, groups=21, **fused(activation, slope))
        return out + 0 * bias.sum()

    vectors = [torch.randn(21, 1, 3, 3), torch.randn(21), torch.tensor([0.25])]
    assert_matches_reference(op, [torch.randn(3, 21, 23, 30), *vectors], target, dtype)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("is_training", [True, False])
@pytest.mark.parametrize("has_residual", [True, False])
def test_batch_norm_and_its_statistics(
    target, dtype, activation, is_training, has_residual, threads
):
    def op(features, weight, bias, slope, residual):
        running = [torch.full_like(bias, value) for value in (3, 2)]
        options = {"residual": residual, **fused(activation, slope)}
        with torch.set_grad_enabled(is_training):
            out, _ = batch_norm_act(features, *running, weight, bias, is_training, **options)
        return out + (sum(running) + 0 * bias)[:, None, None]

    # Few distinct values, so that none lies within a rounding of an activation's corner.
    features = torch.randint(-2, 3, (3, 21, 25, 29)) + 3.0
    weight = torch.tensor([-2.83, 1.41, 5.66]).repeat(7)
    residual = torch.randint(-1, 2, features.shape) * 2.0 if has_residual else None
    arguments = [features, weight, torch.rand(21) / 4 + 0.3, torch.tensor([0.25]), residual]
    assert_matches_reference(op, arguments, target, dtype)


def test_a_convolution_remakes_its_normalised_input(target, dtype):
    def op(features, weight, scale, bias):
        running = torch.zeros_like(bias), torch.ones_like(bias)
        out, recipe = batch_norm_act(features, *running, scale, bias, True, activation="silu")
        return conv2d(out, weight, recipes=[recipe])

    arguments = [torch.randn(2, 16, 9, 9), torch.randn(8, 16, 1, 1), *torch.randn(2, 16)]
    assert_matches_reference(op, arguments, target, dtype)


@pytest.mark.parametrize(
    "window",
    [(2, 2), (2, 2, 0, 1, True), (3, 2, 0, 1, True), (3, 2, 1, 1, True), (3, 1, 1), (4, 4)],
    ids=str,
)
def test_pooling_breaks_ties_and_passes_nan_as_torch_does(target, dtype, window, threads):
    features = torch.randint(4, (2, 19, 35, 22)).float()
    features[0, 3, 5, 5] = torch.nan
    grad_out = torch.randint_like(max_pool2d(features, *window), 9)
    results = (
        run_on(own, lambda x: max_pool2d(x, *window), [features], grad_out, dtype)
        for own in (target, REFERENCE)
    )
    torch.testing.assert_close(*results, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("size", [(1, 3), (12, 18), (41, 50)], ids=str)
@pytest.mark.parametrize("mode", [*MODES, "taps"])
def test_resampling(target, dtype, mode, size, align_corners, threads):
    def op(features):
        if mode == "taps":
            return sum_resized_taps(features, size, align_corners)
        return interpolate(
            features, size, None, mode, (align_corners and mode == "bilinear") or None
        )

    assert_matches_reference(op, [torch.randn(2, 19, 6, 9)], target, dtype)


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
