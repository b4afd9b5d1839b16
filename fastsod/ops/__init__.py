"""The four ops. Each runs the fastest kernel for its tensors' device; see `fastsod.use_backend`."""

from fastsod.ops.attention import nonlocal_attention
from fastsod.ops.metrics import saliency_metrics
from fastsod.ops.ranking import depth_ranking_loss
from fastsod.ops.wgi import wgi_fusion

__all__ = ["depth_ranking_loss", "nonlocal_attention", "saliency_metrics", "wgi_fusion"]
