"""Predicting with trained weights."""

from fastsod.inference.predictor import Predictor

__all__ = ["Predictor"]
