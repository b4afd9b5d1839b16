"""WGI-Net's weighted group integration."""

from torch import Tensor, nn

from fastsod.ops import wgi_fusion


class ConvWeights(nn.Conv2d):
    """A convolution that a fused op applies. Calling it gives its weight and bias.

    Being called, it runs the hooks with which pruning and weight normalisation keep those current.
    """

    def forward(self) -> tuple[Tensor, Tensor | None]:  # type: ignore[override]
        return self.weight, self.bias


class WGIFusion(nn.Module):
    """The weights of `fastsod.ops.wgi_fusion` for one feature level."""

    def __init__(self, channels: int, outputs: int | None = None, groups: int = 8) -> None:
        super().__init__()
        self.conv = ConvWeights(channels, channels, 3, padding=1, groups=groups)
        self.gate = ConvWeights(channels, channels, 1, groups=groups)
        self.mix = ConvWeights(2 * channels, outputs or channels, 1)

    def forward(self, rgb: Tensor, depth: Tensor, residual: Tensor | None = None) -> Tensor:
        """(B, channels, H, W) twice -> (B, outputs, H, W), plus any `residual` of that shape."""
        return wgi_fusion(rgb, depth, residual, *self.conv(), *self.gate(), *self.mix())
