"""WGI's gates, found before the convolution whose mean they depend on.

A 3×3 tap of a zero-padded convolution reads every pixel but one row and one column, so the mean of
the output follows from the input's total, its four edges' sums and its corners. What is
left costs O(C·g) an image, so one fp32 PyTorch version serves every device.
"""

import torch
from torch import Tensor


def tap_means(rim_sums: Tensor, pixels: int) -> Tensor:
    """The mean input under each tap, (B, C, 9).

    `rim_sums` (B, 3, 3, C) holds sums over (last, all, first) rows by (last, all, first) columns.
    """
    for axis in (1, 2):  # The first tap misses the last line, and the last tap the first.
        last, whole, first = rim_sums.unbind(axis)
        rim_sums = torch.stack([whole - last, whole, whole - first], axis)
    return rim_sums.flatten(1, 2).mT / pixels


def _grouped(weight: Tensor) -> Tensor:
    """(C, g, k, k) -> (groups, g, g·k·k)."""
    return weight.float().reshape(-1, weight.shape[1], weight[0].numel())


def _columns(values: Tensor, groups: int) -> Tensor:
    """(B, groups·n) -> (groups, n, B)."""
    return values.reshape(values.shape[0], groups, -1).permute(1, 2, 0)


def _rows(columns: Tensor) -> Tensor:
    """(groups, n, B) -> dense (B, groups·n)."""
    return columns.flatten(0, 1).T.contiguous()


def _affine(weight: Tensor, bias: Tensor, columns: Tensor) -> Tensor:
    grouped = _grouped(weight)
    return torch.baddbmm(bias.float().reshape(len(grouped), -1, 1), grouped, columns)


def forward(
    means: Tensor, conv_weight: Tensor, conv_bias: Tensor, gate_weight: Tensor, gate_bias: Tensor
) -> tuple[Tensor, Tensor]:
    """The convolution's mean and the gates, both (B, C), from `tap_means`."""
    groups = conv_weight.shape[0] // conv_weight.shape[1]
    conv_mean = _affine(conv_weight, conv_bias, _columns(means, groups))
    return _rows(conv_mean), _rows(_affine(gate_weight, gate_bias, conv_mean).softmax(dim=1))


def backward(
    grad_gates: Tensor, gates: Tensor, conv_mean: Tensor, gate_weight: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Gradients of the convolution's mean, the gate weight and the gate bias."""
    weight = _grouped(gate_weight)
    gates = _columns(gates, len(weight))
    weighted = _columns(grad_gates, len(weight)) * gates
    grad_logits = weighted - gates * weighted.sum(dim=1, keepdim=True)
    grad_weight = grad_logits @ _columns(conv_mean, len(weight)).mT
    grad_mean = _rows(weight.mT @ grad_logits)
    return grad_mean, grad_weight.view(gate_weight.shape), grad_logits.sum(dim=2).flatten()
