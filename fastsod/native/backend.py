"""The one switch that decides which implementation every op runs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from fastsod.native.instruction_sets import INSTRUCTION_SETS
from fastsod.support.errors import InputError

BACKENDS = ("auto", "reference", "triton", *INSTRUCTION_SETS)

# A plain global, not a context variable: torch.compile can guard on it and worker threads see it.
_backend = os.environ.get("FASTSOD_BACKEND") or "auto"


def current_backend() -> str:
    """The backend set by `use_backend`, else by FASTSOD_BACKEND, else "auto"."""
    if _backend not in BACKENDS:
        raise InputError(f"FASTSOD_BACKEND is {_backend!r}; choose from {', '.join(BACKENDS)}")
    return _backend


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Force a backend, for the whole process, inside a `with` block.

    "reference" runs pure PyTorch. "avx512bf16", "avx512", "avx2" and "portable" pick the build of
    the C++ kernels that CPU tensors get. "triton" sends CPU tensors to the Triton kernels, which
    needs TRITON_INTERPRET=1. A backward pass uses the backend of its forward pass.
    """
    global _backend
    if name not in BACKENDS:
        raise InputError(f"unknown backend {name!r}; choose from {', '.join(BACKENDS)}")
    previous, _backend = _backend, name
    try:
        yield
    finally:
        _backend = previous
