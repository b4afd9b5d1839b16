"""Widths that suit a GPU, whose tensor cores load eight channels at a time."""

import torch
from torch import Tensor, fx
from torch.nn import functional as F

from fastsod.graph.nodes import argument, call_before, weight_shape
from fastsod.ops.layers.conv import conv2d

STEP = 8


def _spare(width: int) -> int:
    """cuDNN has kernels of its own for a photo's three channels, and a head's one."""
    return -width % STEP if width > STEP else 0


def _zeros_beside(features: Tensor, width: int) -> Tensor:
    batch, _, *size = features.shape
    return features.new_zeros((batch, *size, width)).movedim(-1, 1)


def _padded_weight(weight: Tensor, outputs: int, inputs: int) -> Tensor:
    return F.pad(weight.movedim(1, -1), (0, inputs, 0, 0, 0, 0, 0, outputs)).movedim(-1, 1)


def _first_channels(features: Tensor, width: int) -> Tensor:
    return features.narrow(1, 0, width).clone(memory_format=torch.channels_last)


def pad_widths(graph: fx.Graph) -> None:
    """A convolution gets zero inputs and spare outputs up to a multiple of eight."""
    for conv in graph.find_nodes(op="call_function", target=conv2d):
        if not (shape := weight_shape(conv)) or argument(conv, "groups") != 1:
            continue
        outputs, inputs = 0 if argument(conv, "residual") else _spare(shape[0]), _spare(shape[1])
        if not (outputs or inputs):
            continue
        weight = call_before(conv, _padded_weight, argument(conv, "weight"), outputs, inputs)
        weight.meta["shape"] = torch.Size([shape[0] + outputs, shape[1] + inputs, *shape[2:]])
        conv.update_kwarg("weight", weight)
        if inputs:
            features = argument(conv, "features")
            parts = [features] if isinstance(features, fx.Node) else list(features)
            parts.append(call_before(conv, _zeros_beside, parts[0], inputs))
            conv.update_kwarg("features", parts)
        if outputs:
            if bias := argument(conv, "bias"):
                conv.update_kwarg("bias", call_before(conv, F.pad, bias, (0, outputs)))
            users = list(conv.users)
            wanted = call_before(conv.next, _first_channels, conv, shape[0])
            for user in users:
                user.replace_input_with(conv, wanted)
