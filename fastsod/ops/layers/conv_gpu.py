"""cuDNN's convolution, called in the two ways in which it is faster than `F.conv2d` makes it."""

import torch
from torch import Tensor
from torch.nn import functional as F

from fastsod.ops.tensors import needs_grad

# At a dilation of 12, cuDNN can pick a kernel without tensor cores, a hundred times as slow.
WIDE_DILATION = 8
ALIGNED_CHANNELS = 8


def by_phases(features: Tensor, weight: Tensor, bias: Tensor | None, dilation: int) -> Tensor:
    """A dilated convolution that keeps the map's size, as a plain one of its interleaved grids."""
    batch, channels, height, width = features.shape
    padded = F.pad(features, (0, -width % dilation, 0, -height % dilation)).permute(0, 2, 3, 1)
    rows, columns = padded.shape[1] // dilation, padded.shape[2] // dilation
    grids = padded.reshape(batch, rows, dilation, columns, dilation, channels)
    grids = grids.permute(0, 2, 4, 1, 3, 5).reshape(-1, rows, columns, channels)
    out = F.conv2d(grids.permute(0, 3, 1, 2), weight, bias, padding=weight.shape[2] // 2)
    out = out.permute(0, 2, 3, 1).reshape(batch, dilation, dilation, rows, columns, -1)
    out = out.permute(0, 3, 1, 4, 2, 5).reshape(*padded.shape[:3], -1)
    return out[:, :height, :width].contiguous().permute(0, 3, 1, 2)


def can_fuse_relu(features: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    return (
        not torch.compiler.is_compiling()  # The compiler fuses it in its own way.
        and features.dtype == weight.dtype
        and features.element_size() == 2
        and weight.shape[0] % ALIGNED_CHANNELS == weight.shape[1] % ALIGNED_CHANNELS == 0
        and not needs_grad(features, weight, bias)
        and torch.backends.cudnn.enabled
    )


def with_relu(features: Tensor, weight: Tensor, bias: Tensor | None, dilation: int) -> Tensor:
    """One launch in place of three. It keeps the map's size, and has no gradient."""
    margin = dilation * (weight.shape[2] // 2)
    return torch.cudnn_convolution_relu(
        features, weight, bias, (1, 1), (margin, margin), (dilation, dilation), 1
    )
