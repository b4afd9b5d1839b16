"""One call of a graph as steps: a view, a kernel, or else the call itself, left to torch."""

import inspect
import operator
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, cast

import torch
from torch import Tensor, fx

from fastsod.graph.lowering.arithmetic import ARITHMETIC
from fastsod.graph.lowering.builder import Builder, NoKernelError, Value
from fastsod.graph.lowering.layers import LAYERS
from fastsod.graph.nests import UntraceableError
from fastsod.graph.nodes import Function, found_in, name_of
from fastsod.graph.program import exactly
from fastsod.runtime.step import Floats, Foreign

_VIEWS = {
    *("view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "view_as", "reshape_as"),
    *("permute", "transpose", "movedim", "swapaxes", "t", "getattr", "expand", "expand_as"),
    *("getitem", "select", "narrow", "unbind", "chunk", "split", "split_with_sizes"),
    "_split_channels",
}
_COPIES = {"contiguous", "clone", "detach"}


def _function(node: fx.Node) -> Function:
    return getattr(Tensor, node.target) if isinstance(node.target, str) else node.target


def _applied(function: Function, call: Any, tensors: Sequence[Tensor]) -> Any:
    """The call, with these in place of its variables."""
    remaining = iter(tensors)
    arguments, options = fx.node.map_aggregate(
        call, lambda item: next(remaining) if isinstance(item, Value) else item
    )
    return function(*arguments, **options)


def _contiguous(builder: Builder, value: Value) -> Value:
    try:
        return builder.dense(value)
    except NoKernelError:  # It has too many axes.
        return cast(Value, _foreign(builder, Tensor.contiguous, ((value,), {})))


def _view(builder: Builder, function: Function, call: Any) -> object:
    source, *others = found_in(call, Value)
    if source is not next(iter(call[0]), None):
        raise NoKernelError
    for make_dense in (False, True):  # Reshaping may need a copy first.
        source = _contiguous(builder, source) if make_dense else source
        with suppress(RuntimeError):
            result = _applied(function, call, [item.layout for item in (source, *others)])
            layouts = [result] if isinstance(result, Tensor) else list(result)
            storage = source.layout.untyped_storage().data_ptr()
            if all(
                item.untyped_storage().data_ptr() == storage and item.dtype == torch.float32
                for item in layouts
            ):
                values = [Value(source.buffer, item) for item in layouts]
                return values[0] if isinstance(result, Tensor) else values
    raise NoKernelError


def _foreign(builder: Builder, function: Function, call: Any) -> object:
    variables = found_in(call, Value)
    try:
        example = _applied(function, call, [torch.full_like(v.layout, 0.5) for v in variables])
    except RuntimeError as error:
        raise UntraceableError(f"{function.__name__} does not take every input") from error
    is_single = isinstance(example, Tensor)
    examples = [example] if is_single else list(example)
    stored = [  # Nothing reads the others, such as the places of maxima.
        index
        for index, item in enumerate(examples)
        if isinstance(item, Tensor) and item.dtype == torch.float32
    ]
    layouts = {index: torch.empty_like(examples[index]) for index in stored}  # which are dense

    def within(memory: Tensor) -> dict[int, Tensor]:
        parts = memory.split_with_sizes([layout.numel() for layout in layouts.values()])
        return {
            index: part.as_strided(layout.shape, layout.stride())
            for (index, layout), part in zip(layouts.items(), parts, strict=True)
        }

    def run(inputs: list[Floats], out: Floats) -> None:
        with exactly():
            results = _applied(function, call, [torch.from_numpy(item) for item in inputs])
            for index, target in within(torch.from_numpy(out)).items():
                target.copy_(results if is_single else results[index])

    count = sum(layout.numel() for layout in layouts.values())
    whole = builder.add(Foreign(tuple(item.as_view() for item in variables), run, count), [count])
    placed = within(whole.layout)
    values = [
        Value(whole.buffer, placed[index]) if index in placed else None
        for index in range(len(examples))
    ]
    return values[0] if is_single else values


def translate(builder: Builder, node: fx.Node, arguments: Any, options: Any) -> object:
    """The node's result: a `Value`, several, or a constant."""
    function, name, call = _function(node), name_of(node), (tuple(arguments), dict(options))
    if function is operator.getitem and isinstance(arguments[0], list | tuple):
        return arguments[0][arguments[1]]
    if not (variables := found_in(call, Value)):
        return function(*arguments, **options)
    if any(item.layout.numel() == 0 for item in variables):
        raise UntraceableError("it has an empty tensor")
    is_torchs = node.op == "call_method" or str(function.__module__).startswith(
        ("torch", "fastsod", "_operator", "builtins")
    )
    with suppress(NoKernelError):
        if not is_torchs or node.meta.get("dtype", torch.float32) != torch.float32:
            raise NoKernelError
        if name in _COPIES:
            return arguments[0]
        if name in _VIEWS:
            return _view(builder, function, call)
        if handler := LAYERS.get(name) or ARITHMETIC.get(name):
            try:
                inspect.signature(handler).bind(builder, *arguments, **options)
            except TypeError as error:  # It has an option that the kernel lacks.
                raise NoKernelError from error
            return handler(builder, *arguments, **options)
    return _foreign(builder, function, call)
