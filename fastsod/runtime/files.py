"""A blueprint as a safetensors file that lies beside the weights it was made from.

A convolution's weight is mostly a stored one with BatchNorm's scale folded in. The file then holds
only that scale and the stored weight's name, and also a shape if the kernel's taps come first, as
they do in a depthwise or an upsampled convolution.
"""

import json
import types
import typing
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from fastsod.runtime import convolutions, layers
from fastsod.runtime.step import Blueprint, Constant, Floats, Input, Map, Step, require
from fastsod.support.aliases import Record
from fastsod.support.errors import InputError
from fastsod.support.files import write_atomically

LARGEST_NUMBER = 2**31  # of any size, offset or count of values
SHARED_FACT = "provenance"  # It is large, and the weights' own header has it.
_KINDS: dict[str, type[Step]] = {
    kind.__name__: kind
    for kind in (
        *(Input, Constant, convolutions.Conv, convolutions.Depthwise, layers.Elementwise),
        *(layers.Concatenation, layers.BatchNorm, layers.LayerNorm, layers.Softmax, layers.Mean),
        *(layers.MaxPool, layers.Resample, layers.LstmGates, layers.Attention, layers.WgiFusion),
    )
}
Arrays = dict[str, NDArray[Any]]


def _folded(stored: NDArray[Any], first: int, count: int, scale: Floats) -> Floats:
    """(O, I, k, k) -> (O, k, k, count): some of its inputs, with each output scaled."""
    part = stored[:, first : first + count].transpose(0, 2, 3, 1)
    weight: Floats = np.multiply(part, scale[:, None, None, None], dtype=np.float32, order="C")
    return weight


def _scale_between(stored: NDArray[Any], first: int, weight: Floats) -> Floats | None:
    """The one for which `_folded` gives this very weight, if there is one."""
    count, axes = weight.shape[3], (1, 2, 3)
    plain = _folded(stored, first, count, np.ones(len(weight), np.float32)).astype(np.float64)
    fitted = (plain * weight).sum(axes) / np.maximum((plain * plain).sum(axes), 1e-300)
    scale = fitted.astype(np.float32)
    for neighbour in [np.nextafter(scale, np.float32(end)) for end in (-np.inf, np.inf)]:
        is_wrong = (_folded(stored, first, count, scale) != weight).any(axes)
        scale = np.where(is_wrong, neighbour, scale)
    return scale if np.array_equal(_folded(stored, first, count, scale), weight) else None


class _Encoder:
    def __init__(self, weights: Arrays) -> None:
        self.weights, self.arrays = weights, Arrays()

    def _reference(self, name: str, values: Floats) -> list[object] | None:
        """How to make `values` of the stored kernel of that name, if that can be done."""
        stored = self.weights[name]
        outputs, inputs, *window = stored.shape
        if values.shape[:3] == (outputs, *window) and values.ndim == 4:
            folded, shape = values, None
        elif values.size == stored.size:
            folded = values.reshape(*window, outputs, inputs).transpose(2, 0, 1, 3)
            shape = values.shape
        else:
            return None
        count = folded.shape[3]
        for first in dict.fromkeys((0, inputs - count)) if count <= inputs else ():
            if (scale := _scale_between(stored, first, folded)) is not None:
                return [name, first, count, self.array(scale), shape]
        return None

    def array(self, values: NDArray[Any]) -> object:
        for name, stored in self.weights.items() if values.ndim >= 3 else ():
            if stored.ndim == 4 and (reference := self._reference(name, values)):
                return reference
        self.arrays[key := str(len(self.arrays))] = values
        return key

    def __call__(self, value: object) -> object:
        if isinstance(value, np.ndarray):
            return self.array(value)
        return [self(item) for item in value] if isinstance(value, tuple) else value


def write_blueprint(blueprint: Blueprint, facts: Record, weights: Path, path: Path) -> None:
    encode = _Encoder(safetensors.numpy.load_file(weights))
    steps = [
        [buffer, type(step).__name__, encode(tuple(vars(step).values()))]
        for buffer, step in blueprint.steps.items()
    ]
    record = {
        "facts": {name: item for name, item in facts.items() if name != SHARED_FACT},
        "steps": steps,
        "inputs": blueprint.inputs,
        "outputs": blueprint.outputs,
    }
    text = json.dumps(record, separators=(",", ":"))
    write_atomically(path, safetensors.numpy.save(encode.arrays, {"plan": text}))


class _Decoder:
    """Gives every field the type that it is declared with, or raises."""

    def __init__(self, arrays: Mapping[str, NDArray[Any]], weights: Any) -> None:
        self.arrays, self.weights = arrays, weights

    def array(self, value: Any, dtype: type) -> NDArray[Any]:
        if isinstance(value, list):
            name, first, count, key, shape = value
            stored, scale = self.weights.get_tensor(name), self.array(key, np.float32)
            values = _folded(stored, self(first, int), self(count, int), scale)
            if shape is not None:
                by_tap = np.ascontiguousarray(values.transpose(1, 2, 0, 3))
                values = by_tap.reshape(self(shape, tuple[int, ...]))
        else:
            values = self.arrays[value]
        require(values.dtype == dtype, f"an array of {values.dtype} should be of {dtype.__name__}")
        return values

    def __call__(self, value: Any, kind: Any) -> Any:
        if kind is int:
            require(type(value) is int and 0 <= value < LARGEST_NUMBER, "a size is out of range")
            return value
        if kind is float:
            return float(value)
        if kind in (Floats, layers.Indices):
            return self.array(value, np.float32 if kind == Floats else np.int64)
        if hasattr(kind, "_fields"):
            return kind(*self.each(value, list(kind.__annotations__.values())))
        parts = typing.get_args(kind)
        if isinstance(kind, types.UnionType):
            return None if value is None else self(value, parts[0])
        return self.each(value, parts[:1] * len(value) if parts[-1] is ... else parts)

    def each(self, values: Any, kinds: typing.Sequence[Any]) -> tuple[Any, ...]:
        return tuple(self(value, kind) for value, kind in zip(values, kinds, strict=True))


def read_blueprint(path: Path, weights: Path) -> tuple[Blueprint, Record]:
    """The blueprint, checked so that no kernel can leave its buffers, and the facts beside it."""
    try:
        with safe_open(path, "np") as file, safe_open(weights, "np") as stored:
            record = json.loads(file.metadata()["plan"])
            shared = json.loads(stored.metadata()["fastsod"])[SHARED_FACT]
            decode = _Decoder({key: file.get_tensor(key) for key in list(file.keys())}, stored)
            steps = {}
            for buffer, name, values in record["steps"]:
                kinds = [field.type for field in fields(_KINDS[name])]
                steps[decode(buffer, int)] = _KINDS[name](*decode.each(values, kinds))
        outputs = {name: decode(value, Map) for name, value in record["outputs"].items()}
        blueprint = Blueprint(steps, decode(record["inputs"], tuple[Map, ...]), outputs)
        blueprint.check()
        require(max(step.count for step in steps.values()) < LARGEST_NUMBER, "a map is too large")
        return blueprint, record["facts"] | {SHARED_FACT: shared}
    except (SafetensorError, ValueError, TypeError, LookupError, AttributeError) as error:
        raise InputError(f"{path} is damaged ({error}); reinstall fastsod") from error
