from functools import partial

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

import fastsod
from fastsod.ops import nonlocal_attention
from tests.backends import CPP, TRITON_TARGETS, assert_matches_reference

on_every_kernel = pytest.mark.parametrize("target", TRITON_TARGETS)


def problem(batch, queries, keys, key_width, value_width):
    shapes = [(queries, key_width), (keys, key_width), (keys, value_width), (queries, value_width)]
    *inputs, grad_out = (torch.randn(batch, *shape) for shape in shapes)
    return inputs, grad_out


def test_the_reference_is_unscaled_attention():
    (q, k, v), _ = problem(2, 5, 7, 8, 3)
    q, k, v = q.double(), k.double(), v.double()
    expected = scaled_dot_product_attention(q, k, v, scale=1.0)
    torch.testing.assert_close(nonlocal_attention(q, k, v), expected)


@on_every_kernel
@pytest.mark.parametrize(
    "sizes",
    [(1, 1, 2, 1, 1), (2, 7, 5, 3, 2), (3, 33, 65, 40, 17), (1, 49, 49, 512, 170), (0, 4, 4, 8, 8)],
    ids=str,
)
def test_values_and_gradients(target, sizes):
    inputs, grad_out = problem(*sizes)
    assert_matches_reference(nonlocal_attention, inputs, target, grad_out)


@pytest.mark.parametrize("target", CPP)
@pytest.mark.parametrize("sizes", [(1, 600, 530, 24, 70), (2, 270, 410, 130, 9)], ids=str)
@pytest.mark.parametrize("sharpness", ["diffuse", "peaked", "mixed"])
def test_several_tiles_and_threads(target, sizes, sharpness, threads):
    """Peaked tiles take the C++ kernels' sparse route, and diffuse ones the dense."""
    (q, k, v), grad_out = problem(*sizes)
    peaked_queries = {"diffuse": 0, "peaked": sizes[1], "mixed": sizes[1] // 2}[sharpness]
    q[:, :peaked_queries] *= 100 / sizes[3] ** 0.5
    assert_matches_reference(partial(nonlocal_attention, scale=0.3), [q, k, v], target, grad_out)


@on_every_kernel
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_dtypes_with_a_scale_and_strided_tensors(target, dtype):
    inputs, grad_out = problem(2, 70, 90, 48, 20)
    *inputs, grad_out = (tensor.mT.contiguous().mT for tensor in (*inputs, grad_out))
    op = partial(nonlocal_attention, scale=-0.2)
    assert_matches_reference(op, inputs, target, grad_out, dtype)


@on_every_kernel
@pytest.mark.parametrize("sign", [1, -1])
def test_huge_equal_logits_average_the_values(target, sign):
    q = torch.full((1, 3, 4), 50.0 * sign, device=target.device)
    v = torch.randn(1, 40, 5, device=target.device, requires_grad=True)
    with fastsod.use_backend(target.backend):
        out = nonlocal_attention(q, torch.full((1, 40, 4), 50.0, device=target.device), v)
    out.sum().backward()
    torch.testing.assert_close(out, v.mean(dim=1, keepdim=True).expand(1, 3, 5))
    torch.testing.assert_close(v.grad, torch.full_like(v, 3 / 40))


@on_every_kernel
@pytest.mark.parametrize("spoilt", [1, 2], ids=["key", "value"])
def test_a_nan_spoils_its_own_image_only_however_little_it_weighs(target, spoilt):
    inputs = [tensor.to(target.device) for tensor in problem(2, 5, 40, 8, 4)[0]]
    inputs[spoilt][0, 37] = torch.nan
    with fastsod.use_backend(target.backend):
        out = nonlocal_attention(*inputs, scale=1000)
    assert out[0].isnan().all()
    assert out[1].isfinite().all()


def test_no_tensor_grows_with_the_square_of_the_tokens():
    inputs = [tensor.requires_grad_() for tensor in problem(1, 2048, 2048, 8, 8)[0]]
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True
    ) as profile:
        nonlocal_attention(*inputs).sum().backward()
    assert 0 < max(event.cpu_memory_usage for event in profile.events()) < 2048 * 2048 / 4


def test_autocast_casts_like_a_matrix_product():
    with torch.autocast("cpu", torch.bfloat16):
        assert nonlocal_attention(*problem(1, 4, 4, 8, 8)[0]).dtype == torch.bfloat16


def test_registration():
    inputs = [tensor.requires_grad_() for tensor in problem(2, 5, 7, 8, 3)[0]]
    results = torch.library.opcheck(torch.ops.fastsod.nonlocal_attention, (*inputs, 1.0, "auto"))
    assert set(results.values()) == {"SUCCESS"}
    compiled = torch.compile(nonlocal_attention, fullgraph=True, backend="aot_eager")
    assert torch.equal(compiled(*inputs), nonlocal_attention(*inputs))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("q", torch.zeros(5, 8)),
        ("q", torch.zeros(2, 5, 8, dtype=torch.int64)),
        ("k", torch.zeros(2, 7, 9)),
        ("k", torch.zeros(2, 7, 8, device="meta")),
        ("v", torch.zeros(2, 6, 3)),
        ("v", torch.zeros(2, 7, 3, dtype=torch.float16)),
        ("v", [1.0]),
    ],
)
def test_a_bad_argument_is_named(name, value):
    arguments = dict(zip("qkv", problem(2, 5, 7, 8, 3)[0], strict=True)) | {name: value}
    with pytest.raises(fastsod.InputError, match=f"^{name} must"):
        nonlocal_attention(**arguments)
