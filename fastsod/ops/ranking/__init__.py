"""The sampled-pair depth ranking loss of Zhang et al."""

from typing import Any, Literal

import torch
from torch import Tensor

from fastsod.native.structs import RankingSizes
from fastsod.ops.checks import check_tensor
from fastsod.ops.dispatch import REFERENCE, choose_backend, launch
from fastsod.ops.ranking import reference
from fastsod.ops.registry import Context, register
from fastsod.ops.samples import ranking_arguments
from fastsod.ops.tensors import as_dtype, dense_float
from fastsod.ops.trials import TRIALS, Trial, Variant
from fastsod.support.errors import InputError

LARGEST_COUNT = 2**31 - 1  # of an image's pixels and of a batch's pairs: the kernels keep int32
STATE_WORDS = 2048  # kStateWords in csrc/common/ranking.h


def depth_ranking_loss(
    pred: Tensor,
    target: Tensor,
    *,
    pairs: Tensor | None = None,
    valid: Tensor | None = None,
    num_pairs: int = 3000,
    delta: float = 0.02,
    drop: float = 0.25,
    trim: Literal["all", "unequal"] = "all",
    generator: torch.Generator | None = None,
) -> Tensor:
    """The mean loss of pixel pairs, without the batch's easiest ones.

    A pair whose targets differ by more than the ratio 1 + `delta` costs the softplus of its
    misordering; any other pair costs its squared difference.

    Args:
        pred: (B, 1, H, W) predicted depth. It alone gets a gradient.
        target: (B, 1, H, W) non-negative depth of the same polarity.
        pairs: (B, P, 2) int64 offsets into H·W. Without them, `num_pairs` are drawn per image.
        valid: (B, 1, H, W) bool. Pairs are drawn among these pixels; given pairs that leave them
            are ignored. With no pair left, the loss is 0.
        drop: the share of lowest losses left out, across the batch.
        trim: whether "all" pairs can be dropped, or only the "unequal" ones.
        generator: the source of the one seed that all pairs follow from.

    Returns:
        A float32 scalar, or a float64 one for a float64 `pred`.
    """
    check_tensor("pred", pred, ("B", 1, "H", "W"))
    check_tensor("target", target, pred.shape, device=pred.device)
    if valid is not None:
        check_tensor("valid", valid, pred.shape, (torch.bool,), pred.device)
    if pairs is not None:
        check_tensor("pairs", pairs, (pred.shape[0], "P", 2), (torch.int64,), pred.device)
        num_pairs = pairs.shape[1]
    pixels = pred.shape[2] * pred.shape[3]
    if not 0 < pixels <= LARGEST_COUNT:
        raise InputError(f"pred must have 1 to {LARGEST_COUNT} pixels an image, not {pixels}")
    if num_pairs < 0 or num_pairs * pred.shape[0] > LARGEST_COUNT:
        raise InputError(f"num_pairs must give 0 to {LARGEST_COUNT} pairs a batch, not {num_pairs}")
    if not delta >= 0:
        raise InputError(f"delta must not be negative, but is {delta}")
    if not 0 <= drop < 1:
        raise InputError(f"drop must lie in [0, 1), not {drop}")
    if trim not in ("all", "unequal"):
        raise InputError(f"trim must be 'all' or 'unequal', not {trim!r}")

    seed = _draw_seed(pred.device, generator) if pairs is None else None
    settings = (num_pairs, float(delta), float(drop), trim == "all")
    unsupported = None if num_pairs * pred.shape[0] else "it has no pairs"
    backend = choose_backend("ranking", pred, unsupported, lambda: Variant("fp32"))
    if backend == REFERENCE:
        _check_offsets(pairs, pixels)
        exact = pred.to(torch.promote_types(pred.dtype, torch.float32))
        return reference.depth_ranking_loss(exact, target, valid, pairs, seed, *settings)
    maps = (as_dtype(pred, torch.float32), target.detach(), valid)
    loss: Tensor = _forward_op(*maps, pairs, seed, *settings, backend)[0]
    return loss


def _draw_seed(device: torch.device, generator: torch.Generator | None) -> Tensor:
    # A tensor, not a number: nothing waits for the GPU, and a replayed CUDA graph draws anew.
    if generator is None:
        return torch.randint(2**62, (), device=device)
    seed = torch.randint(2**62, (), device=generator.device, generator=generator)
    return seed.to(device, non_blocking=device.type != "cpu")


def _check_offsets(pairs: Tensor | None, pixels: int) -> None:
    """Raise for CPU tensors. On a GPU that would synchronise, so the kernel asserts instead."""
    if pairs is None or not pairs.is_cpu or pairs.numel() == 0 or torch.compiler.is_compiling():
        return
    lowest, highest = (int(offset) for offset in pairs.aminmax())
    if lowest < 0 or highest >= pixels:
        raise InputError(f"pairs must lie in [0, {pixels}), but range from {lowest} to {highest}")


def _forward(
    pred: Tensor,
    target: Tensor,
    valid: Tensor | None,
    pairs: Tensor | None,
    seed: Tensor | None,
    num_pairs: int,
    delta: float,
    drop: float,
    trim_equal: bool,
    backend: str,
) -> tuple[Tensor, Tensor, Tensor]:
    batch, pixels = pred.shape[0], pred.shape[2] * pred.shape[3]
    _check_offsets(pairs, pixels)
    outputs = _forward_outputs(pred, target, valid, pairs, seed, num_pairs)
    # The RankingScratch of csrc/common/ranking.h: a fixed part, a sort key and a loss per pair,
    # then three words per 64 pixels to find the n-th valid one.
    words = batch * ((pixels + 63) // 64) if valid is not None else 0
    scratch = pred.new_empty(STATE_WORDS + 2 * batch * num_pairs + 3 * words, dtype=torch.int32)
    launch(
        "ranking_forward",
        backend,
        pred.device,
        pred.contiguous(),
        dense_float(target),
        None if valid is None else valid.contiguous(),
        None if pairs is None else pairs.contiguous(),
        seed,
        *outputs,
        scratch,
        RankingSizes(batch, pixels, num_pairs),
        delta,
        drop,
        trim_equal,
    )
    return outputs


def _forward_outputs(
    pred: Tensor,
    target: Tensor,
    valid: object,
    pairs: object,
    seed: object,
    num_pairs: int,
    *_: object,
) -> tuple[Tensor, Tensor, Tensor]:
    """The loss, the pairs used, and the loss's slope in each pair's difference."""
    ends = pred.new_empty((pred.shape[0], num_pairs, 2), dtype=torch.int32)
    return pred.new_empty(()), ends, pred.new_empty((pred.shape[0], num_pairs))


def _backward(
    ends: Tensor, slopes: Tensor, grad_loss: Tensor, height: int, width: int, backend: str
) -> Tensor:
    grad_pred = _backward_output(ends, slopes, grad_loss, height, width)
    sizes = RankingSizes(slopes.shape[0], height * width, slopes.shape[1])
    in_order = torch.are_deterministic_algorithms_enabled()
    launch(
        "ranking_backward",
        backend,
        slopes.device,
        ends,
        slopes,
        grad_loss,
        grad_pred,
        sizes,
        in_order,
    )
    return grad_pred


def _backward_output(
    ends: Tensor, slopes: Tensor, grad_loss: Tensor, height: int, width: int, *_: object
) -> Tensor:
    return slopes.new_empty((slopes.shape[0], 1, height, width))


def _save(ctx: Context, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor, Tensor]) -> None:
    ctx.image_size, ctx.backend = inputs[0].shape[2:], inputs[-1]
    ctx.save_for_backward(*output[1:])


def _differentiate(ctx: Context, grad_loss: Tensor) -> tuple[Tensor | None, ...]:
    return _backward_op(*ctx.saved_tensors, grad_loss, *ctx.image_size, ctx.backend), *[None] * 9


def _trial(_: Variant, generator: torch.Generator) -> Trial:
    pred, target = ranking_arguments(2, 23, 29, generator)
    pred = pred.mul(16).round().div(16)  # which every dtype holds exactly, so the cut is the same
    seed, settings = torch.tensor(7), (700, 0.02, 0.25, True)

    def kernel(pred: Tensor, grad_loss: Tensor) -> list[Tensor]:
        depth, own_seed = target.to(pred.device), seed.to(pred.device)
        loss, ends, slopes = _forward(
            pred.float(), depth, depth > 0, None, own_seed, *settings, "auto"
        )
        return [loss, _backward(ends, slopes, grad_loss.float(), 23, 29, "auto")]

    def exact(pred: Tensor) -> Tensor:
        return reference.depth_ranking_loss(pred, target, target > 0, None, seed, *settings)

    return Trial([pred, torch.tensor(2.0)], kernel, exact, with_backward=True)


TRIALS["ranking"] = _trial
_forward_op = register("depth_ranking_loss", _forward, _forward_outputs, (_save, _differentiate))
_backward_op = register("depth_ranking_loss_backward", _backward, _backward_output)
