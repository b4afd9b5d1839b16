"""Scores averaged over a dataset."""

from itertools import starmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsod.backend import current_backend
from fastsod.errors import InputError
from fastsod.metrics.inputs import pair_up, prepare
from fastsod.score_rows import COLUMNS, CURVES, LEVELS, SCALARS, score_arrays
from fastsod.threads import usable_cores

ILLEGAL_VALUES = (
    "a float pred must lie in [0, 1] (apply a sigmoid to logits), and nothing may be NaN"
)


class SaliencyMetrics:
    """Averages MAE, S, max, mean and adaptive F and E, and weighted F over images.

    Its memory does not grow with the number of images, and `update` never waits for a GPU.
    """

    def __init__(self, weighted_f: bool = True) -> None:
        self.weighted_f = weighted_f
        self.reset()

    def reset(self) -> None:
        self._count = 0
        self.grey_masks = 0  # among those read from files
        # By device, where the images were: the sum of their rows, and whether all were legal.
        self._totals: dict[str, tuple[Any, Any]] = {}

    def update(self, pred: Any, mask: Any) -> None:
        """Add one image (H, W), a batch (B, H, W) or (B, 1, H, W), or a list of any sizes.

        Args:
            pred: uint8, or float in [0, 1]. It is resized to its mask if they differ.
            mask: boolean; float, salient above 0.5; or integer, salient above 128, or at 1 if that
                is its largest value.
        """
        pairs, count = pair_up(pred, mask)
        by_device: dict[str, list[tuple[Any, Any, Any]]] = {}
        for prepared in starmap(prepare, pairs):
            on_host = isinstance(prepared[0], np.ndarray)
            if on_host and not prepared[2]:
                raise InputError(ILLEGAL_VALUES)
            by_device.setdefault("cpu" if on_host else str(prepared[0].device), []).append(prepared)
        for device, images in by_device.items():
            levels, truths, legalities = zip(*images, strict=True)
            self._add(device, self._score(device, levels, truths).sum(0), *legalities)
        self._count += count

    def merge(self, other: "SaliencyMetrics") -> None:
        """Add the images that `other` has seen."""
        if other.weighted_f != self.weighted_f:
            raise InputError("cannot merge metrics with and without weighted_f")
        for device, (total, is_legal) in other._totals.items():
            self._add(device, total, is_legal)
        self._count += other._count
        self.grey_masks += other.grey_masks

    def across_processes(self) -> "SaliencyMetrics":
        """The images of all processes of torch's default group, each of which must call this."""
        import torch
        from torch import distributed

        if not (distributed.is_available() and distributed.is_initialized()):
            return self
        row, is_legal = self._total_row()
        device = "cuda" if distributed.get_backend() == "nccl" else "cpu"
        totals = torch.tensor(
            [*row, self._count, self.grey_masks, not is_legal], device=device, dtype=torch.float64
        )
        distributed.all_reduce(totals)
        merged, values = SaliencyMetrics(self.weighted_f), totals.numpy(force=True)
        merged._count, merged.grey_masks, illegal_count = map(int, values[COLUMNS:])
        merged._add("cpu", values[:COLUMNS], illegal_count == 0)
        return merged

    def _score(self, device: str, preds: Any, masks: Any) -> Any:
        if device == "cpu" and current_backend() != "reference":
            return score_arrays(preds, masks, self.weighted_f, current_backend(), usable_cores())
        import torch

        from fastsod.ops import saliency_metrics

        if device != "cpu":
            if preds[0].ndim == 3:
                (preds,), (masks,) = preds, masks
            return saliency_metrics(preds, masks, self.weighted_f)
        preds, masks = (
            [torch.from_numpy(image.copy()) for image in side] for side in (preds, masks)
        )
        return saliency_metrics(preds, masks, self.weighted_f).numpy()

    def _add(self, device: str, rows_sum: Any, *legalities: Any) -> None:
        total, all_legal = self._totals.get(device, (0, True))
        for is_legal in legalities:
            all_legal = all_legal & is_legal
        self._totals[device] = total + rows_sum, all_legal

    def _total_row(self) -> tuple[NDArray[np.float64], bool]:
        row = np.zeros(COLUMNS)
        for device, (total, _) in self._totals.items():
            row += total if device == "cpu" else total.numpy(force=True)
        return row, all(is_legal for _, is_legal in self._totals.values())

    def _mean_row(self) -> NDArray[np.float64]:
        if self._count == 0:
            raise InputError("there is nothing to score yet; call update() first")
        row, is_legal = self._total_row()
        if not is_legal:
            raise InputError(ILLEGAL_VALUES)
        return row / self._count

    @property
    def empty_masks(self) -> int:
        """How many masks had no foreground. They score F = 0 and stay in the averages."""
        return round(float(self._mean_row()[SCALARS.index("is_empty")]) * self._count)

    def curves(self) -> dict[str, NDArray[np.float64]]:
        """Mean precision, recall, f and e at each threshold from 255 down to 0."""
        return dict(zip(CURVES, self._mean_row()[len(SCALARS) :].reshape(-1, LEVELS), strict=True))

    def compute(self) -> dict[str, float]:
        """The scores and the image count. Max and mean are taken over the averaged curve."""
        scalars = dict(zip(SCALARS, self._mean_row().tolist(), strict=False))
        curves = self.curves()
        scores = {"mae": scalars["mae"], "s": scalars["s"]}
        for name in ("f", "e"):
            scores[f"max_{name}"] = float(curves[name].max())
            scores[f"mean_{name}"] = float(curves[name].mean())
            scores[f"adp_{name}"] = scalars[f"adp_{name}"]
        if self.weighted_f:
            scores["weighted_f"] = scalars["weighted_f"]
        return scores | {"count": self._count}
