"""A module's forward pass as a `torch.fx` graph, down to `torch.nn.functional`'s calls.

The forward pass runs once on stand-ins for the modules, whose tensors are proxies, so the model and
`torch.nn` are not touched. fx alone would silently leave out whatever Python does beside computing
with tensors. Here each such thing makes the module untraceable, and it then runs as it was written.
"""

import copy
import gc
import operator
import random
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, fx, nn
from torch.overrides import TorchFunctionMode

from fastsod.graph.nests import Nest, Outline, UntraceableError, flatten, rebuild

HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_TENSOR_TABLES = ("_parameters", "_buffers")
_BOOKKEEPING = frozenset(vars(nn.Module())) - {"training"}
_CONTAINERS = (list, dict, set)
_GIVING_TENSORS = {  # from a tensor, whatever their other arguments
    *("conv2d", "linear", "batch_norm", "layer_norm", "group_norm", "dropout", "pad", "cat"),
    *("relu", "hardtanh", "leaky_relu", "prelu", "hardswish", "silu", "gelu", "sigmoid"),
    *("max_pool2d", "avg_pool2d", "interpolate", "add", "sub", "mul", "truediv", "in_place"),
    *("permute", "reshape", "view", "flatten", "transpose", "movedim", "contiguous", "repeat"),
    *("unflatten", "expand", "to", "mean", "tanh"),
}

Slot = tuple[dict[str, Tensor], str]  # where a module keeps a tensor


class Capture(NamedTuple):
    graph: fx.Graph  # takes the tensors in `slots`, then those of the call; returns a list
    slots: list[Slot]
    outline: Outline  # of the result


def in_place(name: str, target: Any, other: object) -> Any:
    """`target += other`, or another of `operator`'s updates. fx would make it `target + other`."""
    return getattr(operator, name)(target, other)


def ambient_modes() -> tuple[object, ...]:
    """What `with` blocks change, and a graph would not record."""
    autocasts = [
        (torch.is_autocast_enabled(d), torch.get_autocast_dtype(d)) for d in ("cpu", "cuda")
    ]
    return torch.is_grad_enabled(), *autocasts


class _Proxy(fx.Proxy):
    tracer: "_Tracer"

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` asks this. Unless it is sure to be a tensor, any answer could be wrong."""
        frame = sys._getframe(1)
        is_torchs = frame.f_globals.get("__name__", "").startswith(("torch.", "fastsod.graph."))
        names = frame.f_code.co_names
        if frame.f_code.co_name == "is_tensor" or (not is_torchs and "isinstance" in names):
            if "node" in vars(self) and self.node.meta["is_tensor"]:
                return Tensor
            self.tracer.doubt = "it tests the type of a value"
        return type(self)


_UPDATES = ("iadd", "isub", "imul", "itruediv", "ifloordiv", "imod", "ipow", "iand", "ior", "ixor")
for _name in _UPDATES:
    setattr(
        _Proxy,
        f"__{_name}__",
        lambda self, other, name=_name: self.tracer.create_proxy(
            "call_function", in_place, (name, self, other), {}
        ),
    )


class _Tracer(fx.proxy.GraphAppendingTracer):
    def __init__(self) -> None:
        super().__init__(fx.Graph())
        self.modes, self.path = ambient_modes(), ""
        self.doubt: str | None = None  # Noted and not raised, since the module might catch that.
        self.proxies: list[weakref.ref[fx.Proxy]] = []

    def proxy(self, node: fx.Node) -> fx.Proxy:
        name = getattr(node.target, "__name__", str(node.target))
        has_tensor = any(item.meta["is_tensor"] for item in node.all_input_nodes)
        node.meta["is_tensor"] = name.startswith("input") or (
            has_tensor and name in _GIVING_TENSORS
        )
        node.meta["module"] = self.path
        if ambient_modes() != self.modes:
            self.doubt = "it changes autograd's or autocast's mode, or has an autograd Function"
        self.proxies.append(weakref.ref(proxy := _Proxy(node, self)))
        return proxy

    def has_live_proxies(self) -> bool:
        """Unpacking one, or a nested function, can leave it in a cycle that nobody holds."""
        for generation in (1, 2, None):
            if all(proxy() is None for proxy in self.proxies):
                return False
            if generation:
                gc.collect(generation)
        return True

    def create_arg(self, a: Any) -> Any:
        if issubclass(type(a), Tensor):
            self.doubt = "it uses a tensor that is neither an argument nor a module's own"
            raise UntraceableError(self.doubt)
        return super().create_arg(a)


class _RealTensorWatch(TorchFunctionMode):
    """A tensor made while tracing, such as noise, would be made once and for all."""

    def __init__(self, tracer: _Tracer) -> None:
        super().__init__()
        self.tracer = tracer

    def __torch_function__(
        self,
        function: Any,
        types: Sequence[type],
        arguments: Sequence[Any] = (),
        options: Any = None,
    ) -> Any:
        if arguments and issubclass(type(arguments[0]), Tensor):
            self.tracer.create_arg(arguments[0])
        result = function(*arguments, **options or {})
        if issubclass(type(result), Tensor):
            self.tracer.doubt = "it makes a tensor that does not depend on its arguments"
        return result


def _is_checkpointing() -> bool:
    frame = sys._getframe()
    while frame.f_back and frame.f_code is not _trace.__code__:
        if frame.f_globals.get("__name__") == "torch.utils.checkpoint":
            return True
        frame = frame.f_back
    return False


class _StandIns:
    def __init__(self, tracer: _Tracer) -> None:
        self.tracer = tracer
        self.slots: list[Slot] = []
        self.made: dict[int, nn.Module] = {}
        self.settled: list[tuple[object, object]] = []  # containers, each with a copy

    def _state(self, table: dict[str, Tensor], name: str) -> fx.Proxy:
        proxy = self.tracer.create_proxy("placeholder", f"state{len(self.slots)}", (), {})
        proxy.node.meta |= {"shape": table[name].shape, "state": name}
        self.slots.append((table, name))
        return proxy

    def _calling(self, forward: Callable[..., Nest], path: str) -> Callable[..., Nest]:
        def call(*arguments: object, **options: object) -> Nest:
            if _is_checkpointing():
                self.tracer.doubt = "it checkpoints its activations"
            outer, self.tracer.path = self.tracer.path, path
            result = forward(*arguments, **options)
            self.tracer.path = outer
            return result

        return call

    def of(self, module: nn.Module, path: str) -> nn.Module:
        if id(module) in self.made:
            return self.made[id(module)]
        own = vars(module)
        if not isinstance(own.get("_modules"), dict) or "forward" in own:
            raise UntraceableError(f"{path or 'it'} is scripted, compiled or patched")
        if any(own[name] for name in HOOKS):
            raise UntraceableError(f"{path or 'it'} has hooks")
        self.made[id(module)] = stand_in = object.__new__(type(module))
        attributes = vars(stand_in)
        for name, value in own.items():
            if isinstance(value, Tensor):
                value = self._state(own, name)
            elif name in _TENSOR_TABLES:
                value = {
                    key: None if item is None else self._state(value, key)
                    for key, item in value.items()
                }
            elif name == "_modules":
                value = {
                    key: None if child is None else self.of(child, f"{path}.{key}".lstrip("."))
                    for key, child in value.items()
                }
            elif name not in _BOOKKEEPING and type(value) in _CONTAINERS:
                value = copy.copy(value)
            attributes[name] = value
        attributes["forward"] = self._calling(stand_in.forward, path)
        if isinstance(module, nn.BatchNorm2d):  # It branches on its input's rank, only to raise.
            attributes["_check_input_dim"] = lambda _: None
        mutable = [value for value in attributes.values() if type(value) in _CONTAINERS]
        self.settled += [
            (item, copy.copy(item))
            for item in (attributes, *mutable)
            if item or type(item) is not type(own["_forward_hooks"])
        ]
        return stand_in

    def are_unchanged(self) -> bool:
        def identities(container: Any) -> list[int]:
            items = [*container, *container.values()] if isinstance(container, dict) else container
            return list(map(id, items))

        return all(identities(now) == identities(before) for now, before in self.settled)

    def release(self) -> None:
        """Break the cycles, so that any proxy which is still alive has been kept by the model."""
        for stand_in in self.made.values():
            vars(stand_in).clear()
        self.made.clear()
        self.settled.clear()


def _trace(stand_ins: _StandIns, module: nn.Module, call: Outline, tensor_count: int) -> Outline:
    tracer, root = stand_ins.tracer, stand_ins.of(module, "")
    inputs = [tracer.create_proxy("placeholder", f"input{n}", (), {}) for n in range(tensor_count)]
    arguments, options = rebuild(call, iter(inputs))
    with _RealTensorWatch(tracer):
        outline = flatten(
            root.forward(*arguments, **options), fx.Proxy, results := list[fx.Proxy]()
        )
    is_call_unchanged = flatten((arguments, options), fx.Proxy, after := list[fx.Proxy]()) == call
    if not (
        is_call_unchanged and all(map(operator.is_, after, inputs)) and stand_ins.are_unchanged()
    ):
        raise UntraceableError("it changes its own attributes or its arguments")
    tracer.graph.output([tracer.create_arg(result) for result in results])
    return outline


@contextmanager
def drawing_nothing() -> Iterator[None]:
    """A draw from Python's or NumPy's generator is undone, and raises `UntraceableError`."""
    python_state = random.getstate()
    numpy_state: Any = np.random.get_state()
    try:
        yield
    finally:
        pairs = zip(np.random.get_state(), numpy_state, strict=True)
        has_drawn = random.getstate() != python_state or not all(starmap(np.array_equal, pairs))
        random.setstate(python_state)
        np.random.set_state(numpy_state)
    if has_drawn:
        raise UntraceableError("it draws from Python's or NumPy's generator")


@drawing_nothing()
def capture(module: nn.Module, call: Outline, tensor_count: int) -> Capture:
    """The graph for calls whose (args, kwargs) have this outline. Raises `UntraceableError`."""
    stand_ins = _StandIns(tracer := _Tracer())
    try:
        with torch.random.fork_rng(devices=[]):
            outline = _trace(stand_ins, module, call, tensor_count)
    except Exception as error:  # If the fault is the caller's, running the module will show it.
        cause = str(error).partition("\n")[0]
        is_control_flow = isinstance(error, fx.proxy.TraceError)
        tracer.doubt = tracer.doubt or (
            "its Python depends on a tensor's shape or values"
            if is_control_flow
            else cause or repr(error)
        )
    stand_ins.release()
    if tracer.doubt or tracer.has_live_proxies():
        raise UntraceableError(tracer.doubt or "it keeps a tensor outside its result")
    return Capture(tracer.graph, stand_ins.slots, outline)
