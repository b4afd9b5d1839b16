"""DMSF-Net, WGI-Net and DMRA, with their presets, users' own networks, and weight files."""

from fastsod.models.creation import create_model
from fastsod.models.network import Network, Outputs
from fastsod.models.weights import load_model, save_model

__all__ = ["Network", "Outputs", "create_model", "load_model", "save_model"]
