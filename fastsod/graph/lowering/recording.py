"""A graph of what one call did, on real tensors of the sizes that a Plan is for.

`fastsod.graph.capture` serves every size, and so gives up on code that reads one. Here sizes are
just numbers, and whatever does not depend on the input is worked out and kept as a constant.
"""

import contextvars
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from fastsod.graph.capture import HOOKS, drawing_nothing
from fastsod.graph.nests import UntraceableError
from fastsod.graph.nodes import Function, found_in
from fastsod.graph.program import Snapshot
from fastsod.graph.views import runs_as_written

# Their answers are the same for every input of one size.
_OF_THE_SHAPE = {
    *("shape", "size", "dim", "ndim", "ndimension", "numel", "nelement", "__len__", "dtype"),
    *("device", "layout", "is_floating_point", "is_contiguous", "requires_grad", "is_cuda"),
    *("is_cpu", "is_nested", "is_sparse", "is_meta", "is_complex", "type"),
}
# A Plan has layouts of its own, and sizes that no value changes. Writes through `data` are hidden.
_UNPLANNABLE = {"as_strided", "data", "unique", "unique_consecutive"}
_MAKING_CONSTANTS = {
    *("zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full", "new_tensor")
}


def _version(tensor: Tensor) -> int:
    """A count of the writes to it, or to any view of it."""
    return 0 if tensor.is_inference() else tensor._version


def _on_a_copy(function: Function) -> Function:
    """A function that returns what the in-place one leaves in its first argument."""

    def updated(target: Tensor, *arguments: object, **options: object) -> Tensor:
        function(copy := target.clone(), *arguments, **options)
        return copy

    return updated


class _Recorder(TorchFunctionMode):
    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.graph, self.doubt = fx.Graph(), ""
        attributes = [value for layer in module.modules() for value in vars(layer).values()]
        self.state = {id(item): (item, _version(item)) for item in found_in(attributes, Tensor)}
        # By tensor, for as long as it lives: the constants that the call has made, and the node and
        # the version of those that depend on its input.
        self.made: Any = WeakIdKeyDictionary()
        self.variables: Any = WeakIdKeyDictionary()
        self.constants: dict[fx.Node, Tensor] = {}

    def bind(self, tensor: Tensor, node: fx.Node) -> None:
        if tensor.is_inference():
            self.doubt = "it enters inference mode, which hides writes in place"
        node.meta |= {"shape": tensor.shape, "dtype": tensor.dtype}
        self.variables[tensor] = node, _version(tensor)

    def node_of(self, item: Any) -> Any:
        if not isinstance(item, Tensor):
            return item
        if item in self.variables:
            node, version = self.variables[item]
            if version != _version(item):
                self.doubt = "it changes a tensor through a view of it"
            return node
        with self.graph.inserting_before(None):
            node = self.graph.placeholder(f"constant{len(self.constants)}")
        node.meta["shape"] = item.shape
        self.constants[node] = item.detach() if id(item) in self.state else item.clone()
        return node

    def _add(self, function: Function, name: str, arguments: Any, options: Any) -> fx.Node:
        if function is Tensor.__getitem__:
            return self.graph.call_function(operator.getitem, arguments)
        if getattr(Tensor, name, None) is function:
            return self.graph.call_method(name, arguments, options)
        if function.__name__ == "__get__":
            return self.graph.call_function(getattr, (*arguments, name))
        return self.graph.call_function(function, arguments, options)

    def _add_update(self, function: Function, name: str, arguments: Any, options: Any) -> fx.Node:
        """An in-place call, as one that gives a new tensor."""
        if options.get("inplace"):
            return self._add(function, name, arguments, {**options, "inplace": False})
        if name.endswith("_") and (method := getattr(Tensor, name[:-1], None)):
            return self._add(method, name[:-1], arguments, options)
        return self.graph.call_function(_on_a_copy(function), arguments, options)

    def __torch_function__(
        self, function: Any, types: object, arguments: Sequence[Any] = (), options: Any = None
    ) -> Any:
        options = options or {}
        name = (function.__self__ if function.__name__ == "__get__" else function).__name__
        tensors = found_in((arguments, options), Tensor)
        if any(item.dtype != torch.float32 and item in self.variables for item in tensors):
            self.doubt = "it computes with tensors that are not of fp32"  # Masks give any shape.
        if name in _OF_THE_SHAPE and not (arguments[1:] and name == "type"):
            return function(*arguments, **options)
        if not all(id(t) in self.state or t in self.made or t in self.variables for t in tensors):
            self.doubt = "it uses a tensor that was made outside torch's sight"
        read = tensors[1:] if name in _MAKING_CONSTANTS else tensors
        if not any(item in self.variables for item in read):
            result = function(*arguments, **options)
            self.made.update((item, None) for item in found_in(result, Tensor))
            return result

        nodes, named = fx.node.map_aggregate((tuple(arguments), options), self.node_of)
        versions = list(map(_version, tensors))
        result = function(*arguments, **options)
        if list(map(_version, tensors)) != versions:
            self._note_update(tensors, versions, self._add_update(function, name, nodes, named))
            if "out" in options or tensors[0] is not arguments[0]:
                self.doubt = "it writes a result into a tensor of its own"
        elif name in _UNPLANNABLE or not found_in(result, Tensor):
            self.doubt = f"it reads a tensor's values or layout, with {name}"
        elif not isinstance(result, Tensor):
            node = self._add(function, name, nodes, named)
            for index, item in enumerate(result):
                if isinstance(item, Tensor):
                    self.bind(item, self.graph.call_function(operator.getitem, (node, index)))
        elif not any(result is item for item in tensors):  # as for dropout, which does nothing
            self.bind(result, self._add(function, name, nodes, named))
        return result

    def _note_update(self, tensors: list[Tensor], versions: list[int], node: fx.Node) -> None:
        target = tensors[0]
        storage = target.untyped_storage().data_ptr()
        constants = (item for item in self.made if item not in self.variables)
        shares = any(
            c is not target and c.untyped_storage().data_ptr() == storage for c in constants
        )
        if shares or _version(target) == versions[0]:
            self.doubt = "it changes a tensor through a view of it"
        self.bind(target, node)


def record(
    module: nn.Module, call: Callable[..., dict[str, Tensor]], shapes: Sequence[Sequence[int]]
) -> tuple[fx.Graph, dict[fx.Node, Tensor], list[str]]:
    """The graph, the values of all its placeholders but the inputs, and its results' names."""
    if any(vars(layer)[kind] for layer in module.modules() for kind in HOOKS[:2]):
        raise UntraceableError("it has hooks")
    recorder, snapshot = _Recorder(module), Snapshot(module)
    inputs = [torch.full(tuple(shape), 0.5, dtype=torch.float32, device="cpu") for shape in shapes]
    for index, tensor in enumerate(inputs):
        recorder.bind(tensor, recorder.graph.placeholder(f"input{index}"))
    with drawing_nothing(), torch.random.fork_rng(devices=[]):
        seed = torch.get_rng_state()
        context = contextvars.copy_context()
        context.run(runs_as_written.set, True)
        with recorder:
            results = context.run(call, *inputs)
        if not torch.equal(seed, torch.get_rng_state()):
            raise UntraceableError("it draws random numbers")
    recorder.graph.output([recorder.node_of(item) for item in results.values()])
    is_unchanged = all(_version(item) == version for item, version in recorder.state.values())
    if recorder.doubt or not (is_unchanged and snapshot.holds()):
        raise UntraceableError(recorder.doubt or "it changes its own attributes")
    recorder.graph.eliminate_dead_code(lambda node: not node.op.startswith("call"))
    return recorder.graph, recorder.constants, list(results)
