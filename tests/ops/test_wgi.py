"""What test_contract.py leaves: WGI fusion's groups, patches and memory."""

import pytest
import torch

import fastsod
from benchmarks.literal import wgi_as_printed
from fastsod.ops import wgi_fusion
from fastsod.ops.samples import wgi_arguments
from tests.backends import (
    CPP,
    GPU,
    TRITON_TARGETS,
    Target,
    assert_draws_match_reference,
    assert_matches_reference,
    run_on,
)

on_every_kernel = pytest.mark.parametrize("target", TRITON_TARGETS)


def test_the_reference_is_the_printed_form():
    inputs = [tensor.double() for tensor in wgi_arguments(2, 24, 8, 10, 5, 6)]
    torch.testing.assert_close(wgi_fusion(*inputs), wgi_as_printed(*inputs))


@on_every_kernel
@pytest.mark.parametrize(
    "sizes",
    [
        (2, 64, 8, 64, 9, 11),
        (3, 24, 8, 24, 1, 7),
        (2, 16, 16, 16, 6, 1),
        (1, 80, 2, 136, 4, 5),
        (1, 128, 2, 8, 3, 3),
        (3, 100, 1, 8, 2, 3),
    ],
    ids=str,
)
def test_groups_and_thin_maps_without_a_residual(target, sizes):
    def draw_inputs():
        rgb, depth, _, *weights = wgi_arguments(*sizes)
        return [rgb, depth, None, *weights]

    draws = 1 if target.backend == "triton" else 4
    assert_draws_match_reference(wgi_fusion, draw_inputs, draws, target)


@pytest.mark.parametrize("target", CPP)
@pytest.mark.parametrize("sizes", [(2, 64, 8, 64, 13, 137), (1, 512, 8, 512, 17, 16)], ids=str)
@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format], ids=str)
def test_several_patches_and_threads(target, sizes, layout, threads):
    inputs = wgi_arguments(*sizes)
    inputs[:3] = (features.contiguous(memory_format=layout) for features in inputs[:3])
    assert_matches_reference(wgi_fusion, inputs, target)


def test_the_longest_sums_hold_in_every_draw():
    for _ in range(12):
        inputs = wgi_arguments(1, 512, 8, 512, 17, 16)
        inputs[:3] = (features.contiguous() for features in inputs[:3])
        assert_matches_reference(wgi_fusion, inputs, Target("auto", "cpu"))


@pytest.mark.parametrize("target", [*CPP, GPU])
@pytest.mark.parametrize("sizes", [(2, 64, 8, 64, 33, 40), (1, 512, 8, 512, 9, 8)], ids=str)
def test_the_widths_of_wgi_net_in_bf16(target, sizes):
    assert_matches_reference(wgi_fusion, wgi_arguments(*sizes), target, torch.bfloat16)


@on_every_kernel
def test_nan_depth_spoils_its_own_image_only(target):
    inputs = wgi_arguments(2, 16, 8, 16, 4, 4)
    inputs[1][0, 3, 1, 1] = torch.nan
    (out,) = run_on(target, wgi_fusion, inputs)
    assert out[0].isnan().all()
    assert out[1].isfinite().all()


def test_at_most_half_the_printed_form_s_activations_are_kept():
    inputs = [tensor.requires_grad_() for tensor in wgi_arguments(2, 64, 8, 64, 16, 16)]

    def kept_bytes(op):
        storages = {}

        def note(tensor):
            storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            op(*inputs)
        weights = {weight.data_ptr() for weight in inputs[3:]}
        return sum(size for address, size in storages.items() if address not in weights)

    assert 0 < kept_bytes(wgi_fusion) <= kept_bytes(wgi_as_printed) / 2


def test_groups_must_divide_the_channels():
    inputs = wgi_arguments(1, 16, 8, 16, 4, 4)
    inputs[3] = torch.zeros(16, 3, 3, 3)
    with pytest.raises(fastsod.InputError, match="groups of 3 do not divide 16"):
        wgi_fusion(*inputs)
