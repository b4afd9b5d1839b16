"""`optimize`: a view of a module that shares all its state, and runs its graph where it has one."""

import copy
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any, Protocol, cast

import torch
from torch import Tensor, fx, nn
from torch.nn.modules import module as torch_module

from fastsod.graph.capture import ambient_modes
from fastsod.graph.compiler import Compiler
from fastsod.graph.nests import Nest, UntraceableError, flatten
from fastsod.graph.program import Program, is_channels_last
from fastsod.support.errors import InputError

MOST_TRACES = 32  # of one module. Past that, its calls or its settings keep changing.
_OPAQUE = (
    torch.jit.ScriptModule,
    fx.GraphModule,
    nn.parallel.DistributedDataParallel,
    nn.DataParallel,
)


class Reporter(Protocol):
    """How `explain` follows a call."""

    def untraced(self, module: nn.Module, obstacle: str) -> None: ...

    def runner(self, module: nn.Module, program: Program) -> Callable[..., list[object]]: ...


reporter: ContextVar[Reporter | None] = ContextVar("reporter", default=None)
runs_as_written = ContextVar("runs_as_written", default=False)  # while a call is being recorded


def _has_global_hooks() -> bool:
    """Such as a FLOP counter's, which must see every layer."""
    kinds = ("forward", "forward_pre", "backward", "backward_pre")
    return any(getattr(torch_module, f"_global_{kind}_hooks", None) for kind in kinds)


class _Programs:
    """What a view has of its own: its module's programs, and the views of its children."""

    def __init__(self, module: nn.Module, is_frozen: bool, compiler: Compiler | None) -> None:
        self.module, self.is_frozen, self.compiler = module, is_frozen, compiler
        self.was_traced = False  # at its last call
        self.by_call: dict[Hashable, list[Program]] = {}
        self.trace_count = 0
        self._children: dict[str, tuple[nn.Module | None, nn.Module | None]] = {}

    def child(self, name: str) -> nn.Module | None:
        child = self.module._modules[name]
        if name not in self._children or self._children[name][0] is not child:
            view = None if child is None else _view(child, self.is_frozen, self.compiler)
            self._children[name] = child, view
        return self._children[name][1]

    def find(self, arguments: Nest, tensors: list[Tensor]) -> Program:
        """The program for this call, whose tensors are appended. Raises `UntraceableError`."""
        self.was_traced = False
        if self.module._modules and _has_global_hooks():
            raise UntraceableError("there are hooks on all modules")
        call = flatten(arguments, Tensor, tensors)
        layout, on_gpu = any(map(is_channels_last, tensors)), any(t.is_cuda for t in tensors)
        programs = self.by_call.setdefault(
            (call, layout, on_gpu, self.module.training, ambient_modes()), []
        )
        program = next((item for item in programs if self.is_frozen or item.snapshot.holds()), None)
        if program is None:
            if self.trace_count >= MOST_TRACES:
                raise UntraceableError("its calls or its settings keep changing")
            self.trace_count += 1
            settings = (self.is_frozen, layout, on_gpu, self.compiler)
            programs.insert(0, program := Program(self.module, call, len(tensors), *settings))
        if program.obstacle:
            raise UntraceableError(program.obstacle)
        self.was_traced = True
        return program


@cache
def _view_class(base: type[nn.Module]) -> type[nn.Module]:
    class View(base):  # type: ignore[valid-type, misc]
        """Its __dict__ is the module's own, so the two cannot drift. Only children differ."""

        __slots__ = ("_programs",)

        def __new__(cls, *arguments: object, **options: object) -> Any:
            return base(*arguments, **options)  # as when a Sequential is sliced

        @property
        def _modules(self) -> dict[str, nn.Module | None]:
            return _Children(self._programs)

        @property
        def __class__(self) -> type:
            """A parametrisation derives a class from this, and gives it to the module."""
            return type(self._programs.module)

        @__class__.setter
        def __class__(self, kind: type) -> None:
            self._programs.module.__class__ = kind

        def __getattr__(self, name: str) -> Any:
            if name in vars(self)["_modules"]:
                return self._programs.child(name)
            return getattr(self._programs.module, name)

        def __reduce_ex__(self, _: object) -> tuple[object, ...]:
            return _view, (self._programs.module, self._programs.is_frozen)

        def __deepcopy__(self, memo: dict[int, object]) -> nn.Module:
            module: nn.Module = copy.deepcopy(self._programs.module, memo)
            return _view(module, self._programs.is_frozen)

        @wraps(base.forward)
        def forward(self, *arguments: object, **options: object) -> Nest:
            if torch.compiler.is_compiling() or runs_as_written.get():
                return super().forward(*arguments, **options)
            module, listener, tensors = self._programs.module, reporter.get(), list[Tensor]()
            try:
                program = self._programs.find((arguments, options), tensors)
            except UntraceableError as obstacle:
                if listener:
                    listener.untraced(module, str(obstacle))
            else:
                return program(tensors, listener and listener.runner(module, program))
            return super().forward(*arguments, **options)

    View.__name__, View.__qualname__ = base.__name__, base.__qualname__
    return View


class _Children(dict[str, nn.Module | None]):
    """A view's `_modules`: it reads as the children's views, and writes to the module's own."""

    def __init__(self, programs: _Programs) -> None:
        self.own = programs.module._modules
        super().__init__({name: programs.child(name) for name in self.own})

    def __setitem__(self, name: str, child: nn.Module | None) -> None:
        self.own[name] = child

    def __delitem__(self, name: str) -> None:
        del self.own[name]


def _view[Module: nn.Module](
    module: Module, is_frozen: bool, compiler: Compiler | None = None
) -> Module:
    is_lazy = isinstance(module, nn.modules.lazy.LazyModuleMixin)  # It changes its own class.
    if is_lazy or isinstance(module, _OPAQUE) or hasattr(type(module), "_programs"):
        return module
    view = object.__new__(_view_class(cast(Hashable, type(module))))
    object.__setattr__(view, "__dict__", vars(module))
    object.__setattr__(view, "_programs", _Programs(module, is_frozen, compiler))
    return cast(Module, view)


def optimize[Module: nn.Module](model: Module) -> Module:
    """The same module, on fastsod's kernels wherever they apply, for training and inference.

    The result has `model`'s class, call and `state_dict`, and shares its parameters, buffers, hooks
    and mode. `model` itself still runs stock PyTorch. `fastsod.explain` says what got a kernel.
    """
    if not isinstance(model, nn.Module):
        raise InputError(f"optimize takes a torch.nn.Module, not {type(model).__name__}")
    return _view(model, is_frozen=False)


def compiled[Module: nn.Module](model: Module, compiler: Compiler | None) -> Module:
    """`optimize`, with each graph compiled after its passes."""
    return _view(model, is_frozen=False, compiler=compiler)


def ran_as_one_graph(view: nn.Module) -> bool:
    """Whether its last call did nothing in Python that a CUDA graph would leave out."""
    return hasattr(type(view), "_programs") and cast(_Programs, view._programs).was_traced


def freeze[Module: nn.Module](model: Module, compiler: Compiler | None = None) -> Module:
    """`optimize` for a model in evaluation mode that will not change, and needs no gradient.

    BatchNorm is folded, and weights are packed at the first call.
    """
    return _view(model, is_frozen=True, compiler=compiler)
