"""Passes over a captured graph. Each does one thing, and leaves alone what it does not know."""

from torch import fx

from fastsod.graph.nodes import has_visible_writes
from fastsod.graph.passes import algebra, freezing, fusion, layout, substitution, widths


def run_passes(
    graph: fx.Graph, is_frozen: bool, keeps_contiguous: bool, is_on_gpu: bool = False
) -> None:
    """
    Args:
        is_frozen: the weights will not change, and nothing needs a gradient.
        keeps_contiguous: the plain module's maps would be NCHW, and other code may rely on that.
        is_on_gpu: the call's tensors are.
    """
    may_reorder = not has_visible_writes(graph)
    substitution.use_our_layers(graph, may_alias=may_reorder)
    if may_reorder:
        algebra.project_values_before_attention(graph)
        algebra.merge_attention_projections(graph)
    if is_frozen:
        freezing.fold_batch_norm(graph)
    if may_reorder:
        algebra.read_concatenation_in_parts(graph, even_if_shared=is_frozen)
        algebra.convolve_before_upsampling(graph)
        if is_on_gpu and not keeps_contiguous:
            widths.pad_widths(graph)
        fusion.fuse_residual(graph)
    fusion.fuse_activation(graph)
    if may_reorder:
        algebra.pool_before_relu(graph)
        if not is_frozen:
            fusion.remake_normalised_inputs(graph)
    if keeps_contiguous:
        layout.restore_contiguity(graph, may_copy=may_reorder)
