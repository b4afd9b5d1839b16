"""The four passes of WGI fusion on the C++ kernels; `fastsod.kernels.wgi` has the GPU's.

Feature maps are dense (B, H, W, C) in fp32. Weights come and go in the op's layouts, and are
rearranged here into those that csrc/cpu/kernels.h describes.
"""

from dataclasses import dataclass

from torch import Tensor

from fastsod.ops.dispatch import launch


def _by_group(conv_weight: Tensor) -> Tensor:
    """(C, g, 3, 3) -> (groups, g outputs, g inputs, 9)."""
    group_width = conv_weight.shape[1]
    return conv_weight.view(-1, group_width, group_width, 9)


def _mix_inputs(
    conv_weight: Tensor, conv_bias: Tensor, gates: Tensor, mix_weight: Tensor
) -> tuple[Tensor, ...]:
    taps = _by_group(conv_weight).permute(0, 3, 2, 1).contiguous()
    interleaved = mix_weight.view(len(mix_weight), -1, 2, conv_weight.shape[1])
    return taps, conv_bias, gates, interleaved.permute(2, 0, 1, 3).contiguous()


@dataclass(frozen=True)
class CpuPasses:
    backend: str

    def rim_sums(self, depth: Tensor) -> Tensor:
        sums = depth.new_empty((depth.shape[0], 3, 3, depth.shape[3]))
        launch("wgi_rim_sums", self.backend, depth.device, depth, sums, (*depth.shape, 0, 0))
        return sums

    def forward(
        self,
        rgb: Tensor,
        depth: Tensor,
        residual: Tensor | None,
        conv_weight: Tensor,
        conv_bias: Tensor,
        gates: Tensor,
        mix_weight: Tensor,
        mix_bias: Tensor,
    ) -> Tensor:
        out = rgb.new_empty((*rgb.shape[:3], len(mix_weight)))
        inputs = (rgb, depth, *_mix_inputs(conv_weight, conv_bias, gates, mix_weight))
        sizes = (*rgb.shape, conv_weight.shape[1], len(mix_weight))
        launch("wgi_forward", self.backend, rgb.device, *inputs, mix_bias, residual, out, sizes)
        return out

    def mix_backward(
        self,
        grad_out: Tensor,
        rgb: Tensor,
        depth: Tensor,
        conv_weight: Tensor,
        conv_bias: Tensor,
        gates: Tensor,
        mix_weight: Tensor,
    ) -> list[Tensor]:
        inputs = (rgb, depth, *_mix_inputs(conv_weight, conv_bias, gates, mix_weight))
        shapes = (rgb.shape, rgb.shape, gates.shape, inputs[-1].shape, mix_weight.shape[:1])
        *grads, grad_halves, grad_bias = outputs = [rgb.new_empty(shape) for shape in shapes]
        sizes = (*rgb.shape, conv_weight.shape[1], len(mix_weight))
        launch("wgi_mix_backward", self.backend, rgb.device, *inputs, grad_out, *outputs, sizes)
        grad_weight = grad_halves.permute(1, 2, 0, 3).contiguous().view(mix_weight.shape)
        return [*grads, grad_weight, grad_bias]

    def conv_backward(
        self, grad_gated: Tensor, gates: Tensor, shift: Tensor, depth: Tensor, conv_weight: Tensor
    ) -> list[Tensor]:
        # The transposed convolution has the taps reversed, and inputs and outputs exchanged.
        taps = _by_group(conv_weight).flip(3).permute(0, 3, 1, 2).contiguous()
        shapes = (depth.shape, taps.shape, conv_weight.shape[:1])
        grad_depth, grad_taps, grad_bias = outputs = [depth.new_empty(shape) for shape in shapes]
        inputs = (grad_gated, gates, shift, depth, taps)
        sizes = (*depth.shape, conv_weight.shape[1], 0)
        launch("wgi_conv_backward", self.backend, depth.device, *inputs, *outputs, sizes)
        grad_weight = grad_taps.flip(1).permute(0, 2, 3, 1).contiguous().view(conv_weight.shape)
        return [grad_depth, grad_weight, grad_bias]
