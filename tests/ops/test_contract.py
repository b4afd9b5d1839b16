"""What every op promises, on every kernel. New tensors start as NaN here: see conftest.py."""

import mmap

import pytest
import torch
from hypothesis import given, settings, strategies
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

import fastsod
from fastsod.native.extensions import instruction_sets
from fastsod.ops import dispatch
from fastsod.testing.agreement import as_leaf, random_grad_out, value_and_gradients
from tests.backends import (
    assert_draws_match_reference,
    assert_matches_reference,
    run_on,
)
from tests.ops.catalogue import (
    ALL,
    ATTENTION,
    DIFFERENTIABLE,
    LAYERS,
    METRICS,
    PUBLIC,
    RANKING,
    SIZES,
    WGI,
    on_kernels,
    some,
)

DTYPES = [torch.float32, torch.bfloat16, torch.float16]
every_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)
FASTEST = (instruction_sets()[0], "gpu")
STRIDINGS = {
    "contiguous": torch.Tensor.contiguous,
    "reversed axes": lambda x: (
        x.permute(*reversed(range(x.ndim))).contiguous().permute(*reversed(range(x.ndim)))
    ),
    "every other": lambda x: torch.stack([x, x], dim=-1)[..., 1],
    "broadcast": lambda x: x[:1].expand(x.shape),
}


@on_kernels(ALL)
@every_dtype
@pytest.mark.parametrize("size", ["ragged", "tiny"])
def test_values_and_gradients(op, target, dtype, size):
    sizes, draws = getattr(op, size), 8 if size == "tiny" else 1
    assert_draws_match_reference(op.function, lambda: op.make(*sizes), draws, target, dtype)


@on_kernels(ALL)
def test_generated_cases(op, target):
    is_slow = target.backend == "triton" or target.device == "cuda"  # interpreted, or compiled anew
    dtypes = [dtype for dtype in DTYPES if (target.backend, dtype) != ("triton", torch.bfloat16)]

    @settings(derandomize=True, database=None, deadline=None, max_examples=3 if is_slow else 25)
    @given(SIZES[op], strategies.sampled_from(dtypes), strategies.booleans())
    def check(sizes, dtype, is_contiguous):
        torch.manual_seed(0)

        def draw_inputs():
            return [item.contiguous() if is_contiguous else item for item in op.make(*sizes)]

        fewest = min(item.numel() for item in draw_inputs())
        draws = 2 if is_slow and fewest > 8 else 8
        assert_draws_match_reference(op.function, draw_inputs, draws, target, dtype)

    check()


@on_kernels(ALL)
def test_an_empty_batch(op, target):
    assert_matches_reference(op.function, op.make(0, *op.ragged[1:]), target)


@on_kernels(ALL)
@pytest.mark.parametrize("striding", STRIDINGS)
def test_strided_inputs_and_incoming_gradients(op, target, striding):
    restride, inputs = STRIDINGS[striding], op.make(*op.ragged)
    grad_out = random_grad_out(op.function, inputs)
    if grad_out is not None and grad_out.ndim:
        grad_out = restride(grad_out)
    # Identical weights in every output channel would leave some gradients all rounding error.
    restrided = len(inputs) if striding != "broadcast" else 3
    inputs[:restrided] = map(restride, inputs[:restrided])
    assert_matches_reference(op.function, inputs, target, grad_out=grad_out)


@on_kernels(some("wgi", "attention", "ranking"))
@pytest.mark.parametrize("dtype", DTYPES[1:], ids=str)
def test_autocast_casts_as_a_matrix_product_does_but_not_the_loss(op, target, dtype):
    inputs = op.make(*op.ragged)
    grad_out = random_grad_out(op.function, inputs).to(dtype)
    expected = run_on(target, op.function, inputs, grad_out, DTYPES[0] if op is RANKING else dtype)
    with torch.autocast(target.device, dtype):
        out, *grads = run_on(target, op.function, inputs, grad_out)
    torch.testing.assert_close(out, expected[0], rtol=0, atol=0)
    torch.testing.assert_close(grads, [grad.float() for grad in expected[1:]], rtol=0, atol=0)


@on_kernels(ALL, only=[*FASTEST, "interpreter"])
def test_opcheck(op, target):
    calls = []

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            if getattr(function, "namespace", None) == "fastsod":
                calls.append((function, args))
            return function(*args, **kwargs or {})

    inputs = [as_leaf(item, target.device, torch.float32) for item in op.make(*op.ragged)]
    with Recorder(), fastsod.use_backend(target.backend):
        op.function(*inputs)
    ((function, arguments),) = calls
    leaves = [
        item.detach().requires_grad_(item.requires_grad) if torch.is_tensor(item) else item
        for item in arguments
    ]
    assert set(torch.library.opcheck(function, leaves).values()) == {"SUCCESS"}


@on_kernels(ALL, only=FASTEST)
def test_a_compiled_call_is_one_graph_with_the_same_results(op, target):
    function, inputs = op.function, op.make(*op.ragged)
    if op is RANKING:
        pairs = torch.randint(op.ragged[1] * op.ragged[2], (op.ragged[0], 9, 2))
        inputs.append(pairs)

        def function(pred, depth, pairs):
            return fastsod.ops.depth_ranking_loss(pred, depth, pairs=pairs)

    grad_out = random_grad_out(function, inputs)
    torch.compiler.reset()
    compiled = run_on(target, torch.compile(function, fullgraph=True), inputs, grad_out)
    torch.testing.assert_close(compiled, run_on(target, function, inputs, grad_out), rtol=0, atol=0)


@on_kernels(DIFFERENTIABLE)
@every_dtype
def test_a_nan_in_any_input_reaches_the_result(op, target, dtype):
    sizes = (1, 6, 2, 5, 3, 2) if op is WGI else op.ragged
    for index, name in enumerate(op.names.split()):
        inputs = op.make(*sizes)
        inputs[index][(-1,) * inputs[index].ndim] = torch.nan
        assert run_on(target, op.function, inputs, dtype=dtype)[0].isnan().any(), name


@on_kernels(DIFFERENTIABLE)
def test_a_nan_in_the_incoming_gradient_reaches_the_inputs(op, target):
    inputs = op.make(*op.ragged)
    grad_out = random_grad_out(op.function, inputs)
    grad_out[(-1,) * grad_out.ndim] = torch.nan
    assert all(grad.isnan().any() for grad in run_on(target, op.function, inputs, grad_out)[1:])


@on_kernels(some("wgi", "attention", "ranking", "lstm"))
@every_dtype
def test_logits_of_ten_thousand_stay_finite(op, target, dtype):
    inputs = op.make(*op.ragged)
    if op is ATTENTION:
        inputs[0][..., 0], inputs[1][..., 0] = 100, 100 * inputs[1][..., 0].sign()
    else:
        logits = inputs[op.names.split().index("gate_bias") if op is WGI else 0]
        logits.sign_().mul_(1e4)
    grad_out = random_grad_out(op.function, inputs)
    assert all(
        result.isfinite().all() for result in run_on(target, op.function, inputs, grad_out, dtype)
    )


def untouched_zeros(shape, dtype, device):
    """On the CPU, only the pages that are written take any memory."""
    if device == "cuda":
        return torch.zeros(shape, dtype=dtype, device=device)
    memory = mmap.mmap(-1, torch.Size(shape).numel() * dtype.itemsize, mmap.MAP_PRIVATE)
    if hasattr(mmap, "MADV_HUGEPAGE"):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return torch.frombuffer(memory, dtype=dtype).view(shape)


@pytest.fixture
def room(target):
    if target.device == "cuda" and torch.cuda.mem_get_info()[0] < 30e9:
        pytest.skip("it needs 30 GB of free GPU memory")
    yield
    torch.cuda.empty_cache()  # for other test processes


@on_kernels(PUBLIC, only=FASTEST)
def test_an_image_past_two_to_the_31_elements(op, target, room):
    """It gives what it gives alone. Gradients need real memory, so only a GPU checks them."""
    sizes, large = {
        WGI.names: ((1, 16, 2, 1, 512, 512), 2),
        ATTENTION.names: ((1, 8192, 2, 512, 1), 3),
        RANKING.names: ((1, 2048, 2048), 2),
        METRICS.names: ((1, 2048, 2048), 2),
    }[op.names]
    batch, dtype = 2**31 // 2**22 + 1, torch.bfloat16 if op is WGI else torch.float32
    alone = [as_leaf(item, target.device, dtype).detach() for item in op.make(*sizes)]
    if op is WGI:
        alone[2] = None
    inputs = list(alone)
    for index, item in enumerate(alone[:large]):
        inputs[index] = untouched_zeros((batch, *item.shape[1:]), item.dtype, target.device)
        inputs[index][-1] = item[0]
    assert inputs[0][:-1].numel() == 2**31

    def last_image(first, *others):
        if op is RANKING:  # The other images' pairs cost nothing, and only dilute the mean.
            pairs = (
                torch.arange(200, device=target.device).view(1, 100, 2).expand(len(first), -1, -1)
            )
            return op.function(first, *others, pairs=pairs, drop=0) * len(first)
        return op.function(first, *others, *([False] if op is METRICS else []))[-1]

    results = []
    for arguments in (inputs, alone):
        arguments[0].requires_grad_(target.device == "cuda" and op is not METRICS)
        with fastsod.use_backend(target.backend):
            out = last_image(*arguments)
        grads = torch.autograd.grad(out.sum(), arguments[0]) if out.requires_grad else []
        results.append([out, *(grad[-1] for grad in grads)])
    tolerance = {"rtol": 2**-6, "atol": 2**-6} if op is WGI else {}  # one rounding to bf16
    torch.testing.assert_close(*results, equal_nan=op is METRICS, **tolerance)


@pytest.mark.parametrize("op", PUBLIC.values(), ids=PUBLIC)
@pytest.mark.parametrize(
    "spoil",
    [lambda x: x[None], torch.Tensor.int, lambda x: x.to("meta"), torch.Tensor.tolist],
    ids=["shape", "dtype", "device", "type"],
)
def test_a_bad_argument_is_named_before_any_kernel_runs(op, spoil, monkeypatch):
    monkeypatch.setattr(fastsod.ops.dispatch, "cpu_extension", pytest.fail)
    function = fastsod.ops.depth_ranking_loss if op is RANKING else op.function
    for index, name in enumerate(op.names.split()):
        inputs = op.make(1, *op.ragged[1:])
        inputs[index] = spoil(inputs[index])
        # The first argument decides the device, so it is the second that differs.
        blamed = op.names.split()[1] if getattr(inputs[0], "is_meta", False) else name
        with pytest.raises(fastsod.InputError, match=f"^{blamed} must"):
            function(*inputs)


@pytest.mark.parametrize("op", LAYERS.values(), ids=LAYERS)
@pytest.mark.parametrize("spoil", [lambda x: x[1:], lambda x: x[:, None], torch.Tensor.double])
def test_a_layer_takes_an_odd_argument_as_pytorch_does(op, spoil):
    def outcome(backend, inputs):
        try:
            with fastsod.use_backend(backend):
                return op.function(*inputs)
        except (RuntimeError, ValueError, NotImplementedError) as error:
            return torch.tensor(hash(str(error)))

    for index in range(len(op.names.split())):
        inputs = op.make(*op.ragged)
        inputs[index] = spoil(inputs[index])
        outcomes = [outcome(backend, inputs) for backend in ("auto", "reference")]
        torch.testing.assert_close(*outcomes, rtol=1.3e-6, atol=1e-5)  # fp32's, whatever the type


@pytest.mark.parametrize("name", ALL)
def test_the_switch_alone_decides_whether_a_kernel_runs(name, monkeypatch):
    op, seen = ALL[name], []
    monkeypatch.setattr(dispatch, "observers", [lambda *call: seen.append(call)])
    inputs = op.make(*op.ragged)
    with torch.device("cpu"):  # which is what `torch.set_default_device` does
        op.function(*inputs)
    monkeypatch.setattr(dispatch, "cpu_extension", pytest.fail)
    with fastsod.use_backend("reference"):
        op.function(*inputs)
    assert seen == [(name, None), (name, "the backend is set to reference")]


@pytest.mark.parametrize("name", ALL)
def test_the_flop_counter_and_the_profiler_see_the_kernel(name):
    op, counts = ALL[name], []
    inputs = op.make(*op.ragged)
    for backend in ("auto", "reference"):
        with fastsod.use_backend(backend), FlopCounterMode(display=False) as counter:
            op.function(*inputs)
        counts.append(counter.get_total_flops())
    # The metrics' reference blurs by a convolution, which is no part of a network.
    assert counts[0] == (0 if op is METRICS else counts[1])
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        op.function(*inputs)
    assert any(event.name.startswith("fastsod::") for event in profile.events())


@on_kernels({name: op for name, op in DIFFERENTIABLE.items() if name != "resize"}, only=FASTEST)
def test_a_second_derivative_is_refused_not_zero(op, target):
    leaves = [as_leaf(item, target.device, torch.float32) for item in op.make(*op.ragged)]
    (grad,) = torch.autograd.grad(op.function(*leaves).square().sum(), leaves[0], create_graph=True)
    with pytest.raises(RuntimeError, match="no autograd formula"):  # Resizing is its own gradient.
        value_and_gradients(lambda _: grad, leaves[:1], torch.ones_like(grad))


@pytest.mark.parametrize("op", DIFFERENTIABLE.values(), ids=DIFFERENTIABLE)
@pytest.mark.parametrize("interface", ["jvp", "dual", "jacfwd"])
def test_forward_mode_gives_the_derivative_not_zero(op, interface):
    first, *others = op.make(*op.ragged)
    tangent, weights = torch.randn_like(first), random_grad_out(op.function, [first, *others])

    def total(x):
        return (op.function(x, *others) * weights).sum()

    if interface == "jvp":
        actual = torch.func.jvp(total, (first,), (tangent,))[1]
    elif interface == "jacfwd":
        along = torch.func.jacfwd(lambda t: total(first + t * tangent), randomness="same")
        actual = along(torch.zeros(()))
    else:
        with forward_ad.dual_level():
            actual = forward_ad.unpack_dual(total(forward_ad.make_dual(first, tangent))).tangent
    (grad,) = torch.autograd.grad(total(first.requires_grad_()), first)
    assert actual == pytest.approx(float((grad * tangent).sum()), rel=1e-3)
