"""Scoring methods on datasets, and reporting the results. Only checkpoints import torch."""

from fastsod.evaluation.comparison import Choice
from fastsod.evaluation.depth import evaluate_depth
from fastsod.evaluation.outputs import Outputs
from fastsod.evaluation.results import Table
from fastsod.evaluation.saliency import evaluate
from fastsod.evaluation.selection import Selection
from fastsod.evaluation.tables import as_text

__all__ = ["Choice", "Outputs", "Selection", "Table", "as_text", "evaluate", "evaluate_depth"]
