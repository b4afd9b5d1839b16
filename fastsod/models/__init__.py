"""DMSF-Net, WGI-Net and DMRA, with their presets, losses and weight files."""

from fastsod.models.network import Network, Outputs
from fastsod.models.presets import create_model
from fastsod.models.weights import load_model, save_model

__all__ = ["Network", "Outputs", "create_model", "load_model", "save_model"]
