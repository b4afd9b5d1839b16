"""What test_contract.py leaves: attention's tiles, routes, chunks and memory."""

import random
from functools import partial

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import fastsod
from benchmarks.literal import attention_by_bmm, attention_by_sdpa
from fastsod.native.backend import current_backend
from fastsod.native.extensions import triton_kernels
from fastsod.ops import nonlocal_attention
from fastsod.ops.attention import cpu as attention_cpu
from fastsod.ops.samples import attention_arguments
from tests.backends import (
    CPP,
    GPU,
    INTERPRETER,
    REFERENCE,
    TRITON_TARGETS,
    assert_matches_reference,
    run_on,
)

on_every_kernel = pytest.mark.parametrize("target", TRITON_TARGETS)


@pytest.mark.parametrize("stock", [attention_by_sdpa, attention_by_bmm])
@pytest.mark.parametrize("options", [{}, {"scale": 0.3}], ids=str)
def test_the_reference_is_attention(stock, options):
    inputs = [tensor.double() for tensor in attention_arguments(2, 5, 7, 8, 3)]
    torch.testing.assert_close(nonlocal_attention(*inputs, **options), stock(*inputs, **options))


@on_every_kernel
@pytest.mark.parametrize("scale", [1, -0.04])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_the_widths_of_dmsf_net(target, scale, dtype):
    op = partial(nonlocal_attention, scale=scale)
    assert_matches_reference(op, attention_arguments(1, 49, 149, 512, 170), target, dtype)


def partly_peaked(sizes, share):
    q, k, v = attention_arguments(*sizes)
    q[:, : round(share * sizes[1])] *= 300 / sizes[3] ** 0.5
    return [q, k, v]


@pytest.mark.parametrize("target", CPP)
@pytest.mark.parametrize("sizes", [(1, 600, 531, 24, 70), (2, 270, 410, 130, 9)], ids=str)
@pytest.mark.parametrize("peaked_share", [0, 0.5, 1])
@pytest.mark.parametrize(
    "kept_words", [None, 101, 1], ids=["all kept", "some kept", "no list fits"]
)
def test_sparse_and_dense_routes(target, sizes, peaked_share, kept_words, threads, monkeypatch):
    if kept_words:
        monkeypatch.setattr(attention_cpu, "SMALL_CALL_WEIGHTS", 0)
        monkeypatch.setattr(attention_cpu, "KEPT_WORDS", kept_words)
    op = partial(nonlocal_attention, scale=0.3)
    assert_matches_reference(op, partly_peaked(sizes, peaked_share), target)


@pytest.mark.parametrize("target", CPP)
@pytest.mark.parametrize("peaked_share", [0, 1])
def test_a_call_without_gradients_keeps_nothing_and_gives_the_same(target, peaked_share):
    inputs = partly_peaked((2, 70, 1100, 20, 9), peaked_share)
    with fastsod.use_backend(target.backend):
        out = nonlocal_attention(*inputs)
    assert torch.equal(out, run_on(target, nonlocal_attention, inputs)[0])


@pytest.mark.parametrize("target", CPP)
def test_a_graph_traced_without_gradients_can_still_be_differentiated(target):
    inputs = partly_peaked((2, 70, 300, 20, 9), share=1)
    with fastsod.use_backend(target.backend):
        traced = make_fx(lambda q, k, v: nonlocal_attention(q, k, v))(*inputs)

    def op(*leaves):
        return (nonlocal_attention if current_backend() == "reference" else traced)(*leaves)

    assert_matches_reference(op, inputs, target)


@pytest.mark.parametrize("target", [INTERPRETER, GPU])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize(
    "sizes", [(2, 150, 140, 9, 5), (5, 27, 140, 9, 5)], ids=["queries", "images"]
)
def test_chunks(target, dtype, sizes, monkeypatch):
    monkeypatch.setattr(triton_kernels("attention"), "SCRATCH_BYTES", 1)
    assert_matches_reference(nonlocal_attention, attention_arguments(*sizes), target, dtype)


@on_every_kernel
@pytest.mark.parametrize("sign", [1, -1])
def test_huge_equal_logits_average_the_values(target, sign):
    inputs = [
        torch.full((1, 3, 4), 50.0 * sign),
        torch.full((1, 40, 4), 50.0),
        torch.randn(1, 40, 5),
    ]
    out, _, _, grad_v = run_on(target, nonlocal_attention, inputs, torch.ones(1, 3, 5))
    torch.testing.assert_close(out, inputs[2].mean(dim=1, keepdim=True).expand(1, 3, 5))
    torch.testing.assert_close(grad_v, torch.full_like(grad_v, 3 / 40))


@on_every_kernel
@pytest.mark.parametrize("spoilt", [1, 2], ids=["key", "value"])
def test_a_nan_spoils_its_own_image_only_however_little_it_weighs(target, spoilt):
    inputs = attention_arguments(2, 5, 40, 8, 4)
    inputs[spoilt][0, 37] = torch.nan
    (out,) = run_on(target, partial(nonlocal_attention, scale=1000), inputs)
    assert out[0].isnan().all()
    assert out[1].isfinite().all()


def test_what_is_kept_grows_linearly_with_the_tokens():
    def kept_bytes(tokens):
        q = torch.randn(1, tokens, 1, requires_grad=True)
        out = nonlocal_attention(q, q, q)
        return sum(tensor.nbytes for tensor in out.grad_fn.saved_tensors)

    assert kept_bytes(16384) == 2 * kept_bytes(8192) < 70e6


@pytest.mark.parametrize(("name", "shape"), [("k", (2, 7, 9)), ("k", (1, 7, 8)), ("v", (2, 6, 3))])
def test_sizes_must_agree(name, shape):
    arguments = dict(zip("qkv", attention_arguments(2, 5, 7, 8, 3), strict=True))
    with pytest.raises(fastsod.InputError, match=f"^{name} must have shape"):
        nonlocal_attention(**arguments | {name: torch.zeros(shape)})


def error_bounds(q, k, v, grad_out, scale, dtype):
    """Those of docs/ops.md, for the result and the gradients of q, k and v."""
    q_norm, k_norm, v_norm, g_norm = (x.norm(dim=2).max() for x in (q, k, v, grad_out))
    rounding = (
        torch.finfo(dtype).eps + torch.finfo(torch.float32).eps * abs(scale) * q_norm * k_norm
    )
    load = (scale * q @ k.mT).softmax(dim=2).sum(dim=1).max().clamp_min(1)
    logit_grad = abs(scale) * g_norm * v_norm
    terms = (v_norm, logit_grad * k_norm, load * logit_grad * q_norm, load * g_norm)
    return [2 * rounding * term for term in terms]


@on_every_kernel
def test_the_stated_bound_holds_at_few_keys_and_saturating_scales(target):
    is_slow = target.backend == "triton" or target.device == "cuda"
    dtypes = [torch.float32, torch.float16] + [torch.bfloat16] * (target.backend != "triton")
    axes = [(1, 2), (1, 3, 17, 70), (2, 3, 5, 9, 40, 300), (1, 3, 16, 70, 512), (1, 3, 17, 170)]
    choose = random.Random(0).choice
    for _ in range(6 if is_slow else 200):
        sizes, dtype, scale = list(map(choose, axes)), choose(dtypes), choose([1, 0.1, 30, -3])
        op = partial(nonlocal_attention, scale=scale)
        inputs = attention_arguments(*sizes)
        *inputs, grad_out = (x.to(dtype).double() for x in (*inputs, torch.randn_like(op(*inputs))))
        exact = run_on(REFERENCE, op, inputs, grad_out, torch.float64)
        actual = run_on(target, op, inputs, grad_out, dtype)
        bounds = error_bounds(*inputs, grad_out, scale, dtype)
        for result, expected, bound in zip(actual, exact, bounds, strict=True):
            assert (result - expected).abs().max() <= bound, (sizes, dtype, scale)


@on_every_kernel
def test_one_key_gives_queries_and_keys_no_gradient(target):
    inputs = attention_arguments(2, 9, 1, 70, 17)
    out, grad_q, grad_k, _ = run_on(target, nonlocal_attention, inputs, torch.randn(2, 9, 17))
    assert torch.equal(out, inputs[2].expand(2, 9, 17))
    assert not grad_q.any()
    assert not grad_k.any()


@pytest.mark.parametrize("start", [1.0, 0.3])
def test_a_learnt_scale_gets_its_gradient(start):
    q, k, v = attention_arguments(2, 5, 7, 8, 3)
    scale, same = (torch.tensor([start], requires_grad=True) for _ in range(2))
    nonlocal_attention(q, k, v, scale).square().sum().backward()
    ((same * q @ k.mT).softmax(dim=2) @ v).square().sum().backward()
    torch.testing.assert_close(scale.grad, same.grad)
