"""WGI fusion on the C++ kernels; `fastsod.kernels.wgi` has the same calls for a GPU.

The kernels read fp32 and bf16 maps, channels-last or planar, and write channels-last ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fastsod.native.structs import FeatureMap, WgiSizes, WgiWeights
from fastsod.ops.dispatch import launch
from fastsod.ops.tensors import dense_float, empty_map


def _readable(features: Tensor) -> Tensor:
    if features.dtype == torch.float16:
        features = features.float()
    if features.is_contiguous():
        return features
    return features.contiguous(memory_format=torch.channels_last)


def _describe(features: Tensor) -> FeatureMap:
    is_planar = not features.is_contiguous(memory_format=torch.channels_last)
    return FeatureMap(features, features.dtype == torch.bfloat16, is_planar)


def _sizes(rgb: Tensor, weights: Sequence[Tensor]) -> WgiSizes:
    batch, channels, height, width = rgb.shape
    return WgiSizes(batch, height, width, channels, weights[0].shape[1], len(weights[-1]))


@dataclass(frozen=True)
class CpuKernels:
    backend: str

    def forward(
        self, rgb: Tensor, depth: Tensor, residual: Tensor | None, weights: Sequence[Tensor]
    ) -> tuple[Tensor, Tensor]:
        """The result, and the mean of its convolution (B, C), which the gates follow from."""
        rgb, depth = _readable(rgb), _readable(depth)
        residual = None if residual is None else _readable(residual)
        weights = [dense_float(weight) for weight in weights]
        out, means = empty_map(rgb, weights[-1].shape[0]), weights[0].new_empty(rgb.shape[:2])
        launch(
            "wgi_forward",
            self.backend,
            rgb.device,
            *(_describe(rgb), _describe(depth)),
            FeatureMap(None) if residual is None else _describe(residual),
            WgiWeights(*weights),
            *(_describe(out), means, _sizes(rgb, weights)),
        )
        return out, means

    def backward(
        self, grad_out: Tensor, rgb: Tensor, depth: Tensor, weights: Sequence[Tensor], means: Tensor
    ) -> list[Tensor]:
        """The gradients of both maps and of every weight."""
        inputs = [_readable(features) for features in (grad_out, rgb, depth)]
        weights = [dense_float(weight) for weight in weights]
        *map_grads, scratch = (empty_map(inputs[1], rgb.shape[1]) for _ in range(3))
        weight_grads = [weight.new_empty(weight.shape) for weight in weights]
        launch(
            "wgi_backward",
            self.backend,
            rgb.device,
            *map(_describe, inputs),
            WgiWeights(*weights),
            means,
            *map(_describe, (*map_grads, scratch)),
            WgiWeights(*weight_grads),
            _sizes(rgb, weights),
        )
        return [*map_grads, *weight_grads]
