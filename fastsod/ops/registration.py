"""Kernels as torch ops, which compilers, tracers, the profiler and tensor subclasses can see."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.autograd import forward_ad

Function = Callable[..., Any]
Marked = TypeVar("Marked", bound=Function)
_PLAIN = (Tensor, torch.nn.Parameter)


def constant_when_compiled(function: Marked) -> Marked:
    """`torch.compiler.assume_constant_result`, without the second that its imports take."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def in_forward_mode() -> bool:
    """Inside `torch.func.jvp` or a dual level, where a custom op would drop its tangents."""
    return forward_ad._current_level >= 0


def _is_watched() -> bool:
    return (
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
        or torch._C._autograd._profiler_enabled()
    )


def _tensors(arguments: Any) -> list[Tensor]:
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

    def set_up(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        save(ctx, inputs, output)
        if isinstance(output, tuple):
            ctx.mark_non_differentiable(*output[results:])
        ctx.set_materialize_grads(False)  # or autograd would fill zeros for those outputs

    def forward(ctx: Any, *inputs: Any) -> Any:
        set_up(ctx, inputs, output := kernel(*inputs))
        return output

    def backward(ctx: Any, *grads: Tensor | None) -> Any:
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
) -> Function:
    """Make `kernel` the op `fastsod::<name>`, and return a function that calls it.

    Plain eager calls go straight to the kernel: the dispatcher takes longer than a small one.

    Args:
        outputs: returns empty tensors like the kernel's results.
        autograd: save(ctx, inputs, outputs) and derive(ctx, *grads).
        results: how many of the first outputs have gradients.
    """
    op = torch.library.custom_op(f"fastsod::{name}", kernel, mutates_args=())
    op.register_fake(outputs)
    recording = _add_autograd(op, name, kernel, *autograd, results).apply if autograd else op

    def call(*arguments: Any) -> Any:
        if _is_watched():
            return op(*arguments)
        needs_grad = False
        for tensor in _tensors(arguments):
            if type(tensor) not in _PLAIN:
                return op(*arguments)
            needs_grad = needs_grad or tensor.requires_grad
        return (recording if needs_grad and torch.is_grad_enabled() else kernel)(*arguments)

    return call
