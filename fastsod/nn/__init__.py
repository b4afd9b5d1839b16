"""Modules that hold parameters and call the ops."""

from fastsod.nn.attention import NonLocalBlock
from fastsod.nn.wgi import WGIFusion

__all__ = ["NonLocalBlock", "WGIFusion"]
