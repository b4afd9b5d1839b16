"""The kernels' argument structs. csrc/bindings reads them by field name, never by position.

csrc/cpu/kernels.h and csrc/common say what the fields mean.
"""

from typing import NamedTuple

Pointer = object  # a dense tensor or array, an address, or None for null


class Size(NamedTuple):
    height: int
    width: int


class ImagePair(NamedTuple):
    pred: Pointer
    mask: Pointer
    height: int
    width: int


class RankingSizes(NamedTuple):
    batch: int
    pixels: int
    pairs: int


class AttentionSizes(NamedTuple):
    batch: int
    queries: int
    keys: int
    key_width: int
    value_width: int
    kept_words: int
    is_bfloat: bool


class WgiSizes(NamedTuple):
    batch: int
    height: int
    width: int
    channels: int
    group_width: int
    out_channels: int


class FeatureMap(NamedTuple):
    data: Pointer
    is_bfloat: bool = False
    is_planar: bool = False


class WgiWeights(NamedTuple):
    conv_weight: Pointer
    conv_bias: Pointer
    gate_weight: Pointer
    gate_bias: Pointer
    mix_weight: Pointer
    mix_bias: Pointer


class Activation(NamedTuple):
    kind: int
    slope: float


class ConvSizes(NamedTuple):
    batch: int
    height: int
    width: int
    inputs: int
    outputs: int
    side: int
    stride: int
    dilation: int
    tile: int
    is_bfloat: bool
    writes_floats: bool = False


class Part(NamedTuple):
    map: Pointer
    channels: int


class PixelSizes(NamedTuple):
    pixels: int
    channels: int
    is_bfloat: bool


class WindowSizes(NamedTuple):
    batch: int
    channels: int
    is_bfloat: bool
    source: Size
    target: Size
    side: int
    stride: int
    padding: int


class LstmState(NamedTuple):
    hidden: Pointer
    cell: Pointer
    output_gate: Pointer


class ResampleSizes(NamedTuple):
    batch: int
    channels: int
    is_bfloat: bool
    source: Size
    target: Size


class Taps(NamedTuple):
    starts: Pointer
    sources: Pointer
    weights: Pointer


class Layer(NamedTuple):
    weight: Pointer
    bias: Pointer
    activation: Activation


class BottleneckSizes(NamedTuple):
    window: WindowSizes
    inputs: int
    outputs: int


class Strided(NamedTuple):
    data: Pointer
    is_bfloat: bool = False
    strides: tuple[int, ...] = (0, 0, 0, 0)


class Picture(NamedTuple):
    data: Pointer
    is_bytes: bool
    size: Size


class Tokens(NamedTuple):
    data: Pointer
    image_stride: int
    token_stride: int
