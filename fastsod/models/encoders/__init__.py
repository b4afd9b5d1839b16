"""Encoders: feature maps from an image, finest first. `fastsod.models.backbones` chooses one."""
