"""Scoring saliency and depth maps. Arrays are scored without importing torch."""

from fastsod.metrics.accumulator import SaliencyMetrics
from fastsod.metrics.bootstrap import leads
from fastsod.metrics.depth import DepthMetrics, DepthProtocol

__all__ = ["DepthMetrics", "DepthProtocol", "SaliencyMetrics", "leads"]
