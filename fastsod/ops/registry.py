"""Kernels as torch ops, which compilers, tracers, the profiler and tensor subclasses can see."""

import operator
from collections.abc import Callable
from functools import wraps
from typing import Any, cast

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.overrides import handle_torch_function, has_torch_function

from fastsod.support import host

Function = Callable[..., Any]
Context = Any  # autograd's, on which an op keeps what it likes
Shape = torch.Size
_PLAIN = (Tensor, torch.nn.Parameter)
_PROBE = torch.empty(0, device="cpu")
# Whether a dispatch mode, a functorch transform, the JIT's tracer or the profiler is on. Torch has
# no public way to ask. If one of these is ever missing, every call goes through the dispatcher.
_WATCHERS: list[Callable[[], object]] = [
    getattr(torch._C, "_len_torch_dispatch_stack", lambda: True),
    getattr(torch._C, "_are_functorch_transforms_active", lambda: True),
    getattr(torch._C, "_is_tracing", lambda: True),
    getattr(torch.autograd, "_profiler_enabled", lambda: True),
]


def constant_when_compiled[Marked: Function](function: Marked) -> Marked:
    """`torch.compiler.assume_constant_result`, without the second that its imports take."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def overridable[Marked: Function](function: Marked) -> Marked:
    """Let `torch.fx`, function modes and tensor subclasses see a call whole, as for torch's own."""

    @wraps(function)
    def call(*arguments: object, **options: object) -> object:
        values = (*arguments, *options.values())
        if not torch.compiler.is_compiling() and has_torch_function(values):
            return handle_torch_function(call, values, *arguments, **options)
        return function(*arguments, **options)

    return cast(Marked, call)


def in_forward_mode() -> bool:
    """Inside `torch.func.jvp` or a dual level, where a custom op would drop its tangents."""
    return forward_ad.unpack_dual(_PROBE).primal is not _PROBE  # type: ignore[no-untyped-call]


def is_watched() -> bool:
    """Whether anything expects calls to go through torch's dispatcher."""
    return torch.compiler.is_compiling() or any(map(operator.call, _WATCHERS))


def _tensors(arguments: tuple[object, ...]) -> list[Tensor]:
    found = []
    for item in arguments:
        if isinstance(item, Tensor):
            found.append(item)
        elif isinstance(item, list):
            found += (part for part in item if isinstance(part, Tensor))
    return found


def _add_autograd(
    op: Any, name: str, kernel: Function, save: Function, derive: Function, results: int
) -> Any:
    """Register the gradient with `op`, and return the same pair for calls that go around it."""

    def set_up(ctx: Context, inputs: tuple[Any, ...], output: Any) -> None:
        save(ctx, inputs, output)
        if isinstance(output, tuple):
            ctx.mark_non_differentiable(*output[results:])
        ctx.set_materialize_grads(False)  # or autograd would fill zeros for those outputs

    def forward(ctx: Context, *inputs: Any) -> Any:
        set_up(ctx, inputs, output := kernel(*inputs))
        return output

    def backward(ctx: Context, *grads: Tensor | None) -> Any:
        if all(grad is None for grad in grads):
            return (None,) * len(ctx.needs_input_grad)
        return derive(ctx, *grads[:results])

    op.register_autograd(backward, setup_context=set_up)
    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type(name, (torch.autograd.Function,), methods)


def register(
    name: str,
    kernel: Function,
    outputs: Function,
    autograd: tuple[Function, Function] | None = None,
    results: int = 1,
    flops: Callable[..., int] | None = None,
) -> Function:
    """Make `kernel` the op `fastsod::<name>`, and return a function that calls it.

    Plain eager calls go straight to the kernel: the dispatcher takes longer than a small one.

    Args:
        outputs: returns empty tensors like the kernel's results.
        autograd: save(ctx, inputs, outputs) and derive(ctx, *grads).
        results: how many of the first outputs have gradients.
        flops: for `FlopCounterMode`, from the arguments with shapes for tensors, and `out_shape`.
            Like torch's own formulas, it counts only products of matrices and convolutions.
    """
    op = torch.library.custom_op(f"fastsod::{name}", kernel, mutates_args=())
    op.register_fake(outputs)
    if flops and not host.is_command:  # The counter's module imports Triton, which delays a start.
        from torch.utils.flop_counter import register_flop_formula

        register_flop_formula(getattr(torch.ops.fastsod, name))(flops)
    recording = _add_autograd(op, name, kernel, *autograd, results).apply if autograd else op

    def call(*arguments: Any) -> Any:
        if is_watched():
            return op(*arguments)
        needs_grad = False
        for tensor in _tensors(arguments):
            if type(tensor) not in _PLAIN:
                return op(*arguments)
            needs_grad = needs_grad or tensor.requires_grad
        return (recording if needs_grad and torch.is_grad_enabled() else kernel)(*arguments)

    return call
