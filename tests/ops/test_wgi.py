import pytest
import torch

import fastsod
from benchmarks.literal import wgi_as_printed
from fastsod.ops import wgi_fusion
from tests.backends import CPP, TRITON_TARGETS, assert_matches_reference

on_every_kernel = pytest.mark.parametrize("target", TRITON_TARGETS)


def problem(batch, channels, groups, outputs, height, width):
    group = channels // groups
    arguments = {
        "rgb": torch.randn(batch, channels, height, width),
        "depth": torch.randn(batch, channels, height, width) + 0.5,
        "residual": torch.randn(batch, outputs, height, width),
        "conv_weight": torch.randn(channels, group, 3, 3) / (9 * group) ** 0.5,
        "conv_bias": torch.randn(channels),
        "gate_weight": torch.randn(channels, group, 1, 1) / group**0.5,
        "gate_bias": torch.randn(channels),
        "mix_weight": torch.randn(outputs, 2 * channels, 1, 1) / channels**0.5,
        "mix_bias": torch.randn(outputs),
    }
    return arguments, torch.randn(batch, outputs, height, width)


def test_the_reference_is_the_printed_form():
    inputs = [tensor.double() for tensor in problem(2, 24, 8, 10, 5, 6)[0].values()]
    torch.testing.assert_close(wgi_fusion(*inputs), wgi_as_printed(*inputs))


@on_every_kernel
@pytest.mark.parametrize(
    "sizes",
    [
        (2, 64, 8, 64, 9, 11),
        (1, 40, 8, 19, 5, 3),
        (3, 24, 8, 24, 1, 7),
        (2, 16, 8, 16, 6, 1),
        (2, 6, 1, 5, 1, 1),
        (1, 80, 2, 136, 4, 5),
        (1, 128, 2, 8, 3, 3),
        (0, 16, 8, 16, 4, 4),
    ],
    ids=str,
)
def test_values_and_gradients(target, sizes):
    arguments, grad_out = problem(*sizes)
    assert_matches_reference(wgi_fusion, arguments.values(), target, grad_out)


@pytest.mark.parametrize("target", CPP)
@pytest.mark.parametrize("sizes", [(2, 64, 8, 64, 37, 45), (1, 512, 8, 512, 17, 16)], ids=str)
def test_several_bands_and_threads(target, sizes, threads):
    arguments, grad_out = problem(*sizes)
    assert_matches_reference(wgi_fusion, arguments.values(), target, grad_out)


@on_every_kernel
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_dtypes_channels_last_without_a_residual(target, dtype):
    arguments, grad_out = problem(2, 32, 8, 32, 6, 7)
    inputs = [
        tensor.contiguous(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor
        for tensor in arguments.values()
    ]
    inputs[2] = None
    assert_matches_reference(wgi_fusion, inputs, target, grad_out.mT.contiguous().mT, dtype)


@on_every_kernel
def test_nan_depth_spoils_its_own_image_only(target):
    arguments = {
        name: value.to(target.device) for name, value in problem(2, 16, 8, 16, 4, 4)[0].items()
    }
    arguments["depth"][0, 3, 1, 1] = torch.nan
    with fastsod.use_backend(target.backend):
        out = wgi_fusion(**arguments)
    assert out[0].isnan().all()
    assert out[1].isfinite().all()


def test_autocast_computes_low_and_differentiates_to_the_weights_dtype():
    arguments, _ = problem(1, 16, 8, 16, 4, 4)
    weight = arguments["conv_weight"].requires_grad_()
    with torch.autocast("cpu", torch.bfloat16):
        out = wgi_fusion(**arguments)
        out.sum().backward()
    assert (out.dtype, weight.grad.dtype) == (torch.bfloat16, torch.float32)


def test_registration():
    inputs = [tensor.requires_grad_() for tensor in problem(2, 16, 8, 12, 4, 5)[0].values()]
    results = torch.library.opcheck(torch.ops.fastsod.wgi_fusion, (*inputs, "auto"))
    assert set(results.values()) == {"SUCCESS"}
    compiled = torch.compile(wgi_fusion, fullgraph=True, backend="aot_eager")
    assert torch.equal(compiled(*inputs), wgi_fusion(*inputs))


@pytest.mark.parametrize("name", problem(1, 8, 8, 8, 1, 1)[0])
@pytest.mark.parametrize(
    "spoil", [lambda x: x[..., :1].flatten(), torch.Tensor.int], ids=["shape", "dtype"]
)
def test_a_bad_argument_is_named(name, spoil):
    arguments, _ = problem(2, 16, 8, 12, 4, 5)
    with pytest.raises(fastsod.InputError, match=f"^{name} must"):
        wgi_fusion(**arguments | {name: spoil(arguments[name])})


def test_groups_must_divide_the_channels():
    arguments, _ = problem(1, 16, 8, 16, 4, 4)
    with pytest.raises(fastsod.InputError, match="groups of 3 do not divide 16"):
        wgi_fusion(**arguments | {"conv_weight": torch.zeros(16, 3, 3, 3)})
