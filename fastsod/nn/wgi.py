"""WGI-Net's weighted group integration."""

from torch import Tensor, nn

from fastsod.nn.layers import Conv
from fastsod.ops import wgi_fusion


class WGIFusion(nn.Module):
    """The weights of `fastsod.ops.wgi_fusion` for one feature level."""

    def __init__(self, channels: int, outputs: int | None = None, groups: int = 8) -> None:
        super().__init__()
        self.conv = nn.Conv2d(channels, channels, 3, padding=1, groups=groups)
        self.gate = nn.Conv2d(channels, channels, 1, groups=groups)
        self.mix = Conv(2 * channels, outputs or channels)

    def forward(self, rgb: Tensor, depth: Tensor, residual: Tensor | None = None) -> Tensor:
        layers = (self.conv, self.gate, self.mix)
        weights = (getattr(layer, name) for layer in layers for name in ("weight", "bias"))
        return wgi_fusion(rgb, depth, residual, *weights)
