"""State dicts as PyTorch saved them before 1.6, which `torch.load` no longer opens safely.

Such a file is five pickles, of which the fourth is the dict and the fifth names its storages. Those
follow, each as a count and its values.
"""

import pickle
from collections import OrderedDict
from typing import Any, BinaryIO

import torch
from torch import Tensor

STORAGES = {"FloatStorage": torch.float32, "HalfStorage": torch.float16, "LongStorage": torch.int64}


class _DataOnly(pickle.Unpickler):
    """A tensor comes out as its description: its storage, offset, shape and strides."""

    def __init__(self, file: BinaryIO, dtypes: dict[str, torch.dtype]) -> None:
        super().__init__(file, encoding="latin1")  # for Python 2's strings
        self.dtypes = dtypes

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if module == "torch._utils" and name in ("_rebuild_tensor", "_rebuild_tensor_v2"):
            return lambda *description: description[:4]
        if module in ("torch", "torch.cuda") and name in STORAGES:
            return STORAGES[name]
        raise pickle.UnpicklingError(f"{module}.{name} is not part of a state dict")

    def persistent_load(self, reference: Any) -> tuple[str, int]:
        _, dtype, key, _, _, view = reference
        self.dtypes[key] = dtype
        return key, view[1] if view else 0


def read_old_state_dict(file: BinaryIO) -> dict[str, Tensor]:
    dtypes: dict[str, torch.dtype] = {}
    *_, described, keys = (_DataOnly(file, dtypes).load() for _ in range(5))
    rest, start, storages = bytearray(file.read()), 0, {}
    for key in keys:
        count = int.from_bytes(rest[start : start + 8], "little")
        storages[key] = torch.frombuffer(rest, dtype=dtypes[key], count=count, offset=start + 8)
        start += 8 + storages[key].nbytes
    return {
        name: storages[key].as_strided(shape, strides, first + offset)
        for name, ((key, first), offset, shape, strides) in dict(described).items()
    }
