"""Scoring saliency maps. Arrays and files are scored without importing torch."""

from fastsod.metrics.accumulator import SaliencyMetrics
from fastsod.metrics.folders import score_folder
from fastsod.metrics.report import format_scores

__all__ = ["SaliencyMetrics", "format_scores", "score_folder"]
