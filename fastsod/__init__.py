"""RGB-D salient object detection on custom Triton, CUDA and C++ kernels."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fastsod.native.backend import use_backend
from fastsod.support.errors import InputError, KernelUnavailableError
from fastsod.support.host import make_forks_safe

if TYPE_CHECKING:
    from fastsod import metrics, nn, ops
    from fastsod.graph import explain, optimize
    from fastsod.inference import Predictor
    from fastsod.models import create_model

__version__ = "0.1.0"
__all__ = [
    "InputError",
    "KernelUnavailableError",
    "Predictor",
    "create_model",
    "explain",
    "metrics",
    "nn",
    "ops",
    "optimize",
    "use_backend",
]

make_forks_safe()

_HOMES = {
    "Predictor": "fastsod.inference",
    "create_model": "fastsod.models",
    "optimize": "fastsod.graph",
    "explain": "fastsod.graph",
}


def __getattr__(name: str) -> Any:
    # Importing torch takes longer than scoring a dataset, so nothing loads before its first use.
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    if name in __all__:
        return import_module(f"fastsod.{name}")
    raise AttributeError(f"module 'fastsod' has no attribute {name!r}")
