"""Scores averaged over a dataset."""

import copy
import threading
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from typing import Self, cast

import numpy as np
from numpy.typing import NDArray

from fastsod.metrics.boundary import BOUNDARY_SCORES, boundary_scores
from fastsod.metrics.inputs import pair_up, prepare
from fastsod.metrics.scores import SCORES, Values, choose_scores
from fastsod.native.backend import current_backend
from fastsod.score_rows import COLUMNS, CURVES, LEVELS, SCALARS, Protocol, score_arrays
from fastsod.support.aliases import Array, Record
from fastsod.support.errors import InputError
from fastsod.support.host import usable_cores

ILLEGAL_VALUES = (
    "a float pred must lie in [0, 1] (apply a sigmoid to logits), and nothing may be NaN"
)
PLACES: dict[str, int | slice] = {name: index for index, name in enumerate(SCALARS)}
for _index, _name in enumerate(CURVES):
    PLACES[_name] = slice(len(SCALARS) + _index * LEVELS, len(SCALARS) + (_index + 1) * LEVELS)
# They follow the columns of `fastsod.score_rows`, if any is asked for.
BOUNDARY_PLACES = {name: COLUMNS + index for index, name in enumerate(BOUNDARY_SCORES)}
SETTINGS = ("protocol", "skip_empty", "_kept_columns", "_boundary")  # that the totals depend on


def _on_host(values: Array) -> Array:
    return values.numpy(force=True) if hasattr(values, "numpy") else values


def _locked[Method: Callable[..., object]](method: Method) -> Method:
    @wraps(method)
    def call(metrics: "SaliencyMetrics", *arguments: object, **options: object) -> object:
        with metrics._lock:
            return method(metrics, *arguments, **options)

    return cast(Method, call)


class SaliencyMetrics:
    """Averages saliency scores over images. Threads may share it.

    `update` never waits for a GPU, except for the boundary scores, which the CPU computes.

    Args:
        weighted_f: False leaves that score out. It costs more than all the others together.
        scores: names or groups from docs/evaluation.md.
        normalise: whether each map is stretched to [0, 1].
        matlab: follow Fan's MATLAB scripts where they differ from PySODMetrics.
        skip_empty: leave out the images whose mask has no foreground.
        per_image: keep each image's scores. Only then does memory grow with the image count.
    """

    def __init__(
        self,
        weighted_f: bool = True,
        *,
        scores: str | Iterable[str] = "headline",
        normalise: bool = True,
        matlab: bool = False,
        skip_empty: bool = False,
        per_image: bool = False,
    ) -> None:
        names = [name for name in choose_scores(scores) if weighted_f or name != "weighted_f"]
        self.scores = {name: SCORES[name] for name in names}
        self.protocol = Protocol("weighted_f" in names, normalise, matlab)
        self.skip_empty = skip_empty
        needed = (column for score in self.scores.values() for column in score.columns)
        self._kept_columns = sorted({"s", "one", "foreground", "pixels", *needed}) * per_image
        self._boundary = [name for name in BOUNDARY_SCORES if name in names]
        self._places = PLACES | BOUNDARY_PLACES if self._boundary else PLACES
        self._lock = threading.RLock()
        self.reset()

    @_locked
    def reset(self) -> None:
        """Forget every image."""
        self._count = 0
        # By device, where the images were: the sum of their rows, and whether all were legal.
        self._totals: dict[str, tuple[Array, Array]] = {}
        self._kept: list[Record] = []  # by batch and column

    def update(self, pred: Array, mask: Array) -> None:
        """Add one image (H, W), a batch (B, H, W) or (B, 1, H, W), or a list of any sizes.

        Args:
            pred: uint8, or float in [0, 1]. It is resized to its mask if they differ.
            mask: boolean; float, salient above 0.5; or integer, salient above 128, or at 1 to 20
                if it holds only such class numbers, 0, and 255 for void.
        """
        self.add(self.score(pred, mask))

    def __call__(self, pred: Array, mask: Array) -> None:
        """The same as `update`."""
        self.update(pred, mask)

    def to(self, *_: object, **__: object) -> Self:
        """For loops that move their metrics. Images are scored wherever they are."""
        return self

    def score(self, pred: Array, mask: Array) -> list[tuple[str, Array, Array]]:
        """The costly half of `update`, which changes nothing, so that threads can share it."""
        batches: list[tuple[str, list[Array]]] = []
        for pair in pair_up(pred, mask):
            prepared = prepare(*pair, is_bicubic=self.protocol.matlab)
            on_host = isinstance(prepared[0], np.ndarray)
            if on_host and not prepared[2]:
                raise InputError(ILLEGAL_VALUES)
            device = "cpu" if on_host else str(prepared[0].device)
            if not batches or batches[-1][0] != device:
                batches.append((device, []))
            batches[-1][1].append(prepared)
        scored = []
        for device, images in batches:
            levels, truths, legalities = zip(*images, strict=True)
            rows = self._rows(device, levels, truths)
            if self._boundary:
                rows = np.hstack([_on_host(rows), self._boundary_rows(levels, truths)])
                device, legalities = "cpu", tuple(map(bool, legalities))
            scored.append((device, rows, legalities))
        return scored

    @_locked
    def add(self, scored: list[tuple[str, Array, Array]]) -> None:
        """The other half."""
        for device, rows, legalities in scored:
            if self.skip_empty:
                rows = rows * (1 - rows[:, PLACES["is_empty"], None])
            self._add_total(device, rows.sum(0), *legalities)
            self._count += len(rows)
            if self._kept_columns:  # Times 1, because a view would hold on to the whole rows.
                self._kept.append(
                    {name: rows[:, self._places[name]] * 1 for name in self._kept_columns}
                )

    def _rows(self, device: str, preds: Array, masks: Array) -> Array:
        if device == "cpu" and current_backend() != "reference":
            threads = usable_cores() if len(preds) > 1 else 1
            return score_arrays(preds, masks, self.protocol, current_backend(), threads)
        import torch

        from fastsod.ops import saliency_metrics

        if device == "cpu":
            preds, masks = ([torch.tensor(item.copy()) for item in side] for side in (preds, masks))
        elif preds[0].ndim == 3:
            (preds,), (masks,) = preds, masks
        rows = saliency_metrics(preds, masks, **self.protocol._asdict())
        return rows.numpy() if device == "cpu" else rows

    def _boundary_rows(self, preds: Array, masks: Array) -> Values:
        preds, masks = (
            [plane for item in side for plane in _on_host(item).reshape(-1, *item.shape[-2:])]
            for side in (preds, masks)
        )
        threads = usable_cores() if len(preds) > 1 else 1
        return boundary_scores(preds, masks, self._boundary, self.protocol.normalise, threads)

    def _add_total(self, device: str, rows_sum: Array, *legalities: Array) -> None:
        total, all_legal = self._totals.get(device, (0, True))
        for is_legal in legalities:
            all_legal = all_legal & is_legal
        self._totals[device] = total + rows_sum, all_legal

    def merge(self, other: "SaliencyMetrics") -> None:
        """Add the images that `other` has seen."""
        for setting in SETTINGS:
            if getattr(other, setting) != getattr(self, setting):
                raise InputError("cannot merge metrics that were made with different options")
        with other._lock:  # One at a time, or two that merge each other could wait for ever.
            totals, count, kept = dict(other._totals), other._count, list(other._kept)
        with self._lock:
            for device, (total, is_legal) in totals.items():
                self._add_total(device, total, is_legal)
            self._count += count
            self._kept += kept

    @_locked
    def __getstate__(self) -> Record:
        """On the host, so that a process without this one's GPU can take it."""
        kept = [{name: _on_host(item) for name, item in batch.items()} for batch in self._kept]
        return self.__dict__ | {"_totals": {"cpu": self._total_row()}, "_kept": kept, "_lock": None}

    def __setstate__(self, state: Record) -> None:
        self.__dict__.update(state, _lock=threading.RLock())

    def _settings(self) -> str:
        return repr([getattr(self, name) for name in SETTINGS])

    @_locked
    def state_dict(self) -> Record:
        """In numbers, text and lists, which `torch.load` accepts with `weights_only`."""
        total, is_legal = self._total_row()
        kept = [{name: _on_host(item).tolist() for name, item in own.items()} for own in self._kept]
        facts = {"settings": self._settings(), "count": self._count, "is_legal": is_legal}
        return facts | {"total": total.tolist(), "kept": kept}

    @_locked
    def load_state_dict(self, state: Mapping[str, Array]) -> None:
        """Go on from the `state_dict` of metrics that were made with the same options."""
        if state.get("settings") != self._settings():
            raise InputError("this state is of metrics that were made with different options")
        self._count = state["count"]
        self._totals = {"cpu": (np.array(state["total"]), state["is_legal"])}
        self._kept = [{name: np.array(item) for name, item in own.items()} for own in state["kept"]]

    def across_processes(self) -> "SaliencyMetrics":
        """The images of all processes of torch's default group, each of which must call this."""
        from torch import distributed

        if not (distributed.is_available() and distributed.is_initialized()):
            return self
        states = [copy.copy(self)] * distributed.get_world_size()
        distributed.all_gather_object(states, self)
        for state in states[1:]:
            states[0].merge(state)
        return states[0]

    def _total_row(self) -> tuple[Values, bool]:
        zeros = np.zeros(COLUMNS + len(BOUNDARY_PLACES) * bool(self._boundary))
        row = sum((_on_host(total) for total, _ in self._totals.values()), zeros)
        return row, all(is_legal for _, is_legal in self._totals.values())

    @_locked
    def _checked_total(self) -> Values:
        row, is_legal = self._total_row()
        if not is_legal:
            raise InputError(ILLEGAL_VALUES)
        if self._count == 0:
            raise InputError("there is nothing to score yet; call update() first")
        if row[PLACES["one"]] == 0:
            raise InputError("every mask is empty, so leaving those out leaves nothing to score")
        return row

    def _means(self) -> Record:
        total = self._checked_total()
        return {name: total[place] / total[PLACES["one"]] for name, place in self._places.items()}

    def _evaluate(self, columns: Mapping[str, Array]) -> Record:
        return {
            name: score.formula(*(columns[column] for column in score.columns))
            for name, score in self.scores.items()
        }

    @property
    @_locked
    def empty_masks(self) -> int:
        """How many masks had no foreground. Unless they are skipped, they score F = 0."""
        total = self._checked_total()
        return self._count - round(float(total[PLACES["one"]] - total[PLACES["is_empty"]]))

    def curves(self) -> dict[str, Values]:
        """Mean precision, recall, f, e and the rest at each threshold from 255 down to 0."""
        means = self._means()
        return {name: means[name] for name in CURVES}

    @_locked
    def compute(self) -> dict[str, float]:
        """The scores and the image count. Max and mean are taken over the averaged curve."""
        scores = {name: float(value) for name, value in self._evaluate(self._means()).items()}
        return scores | {"count": round(float(self._checked_total()[PLACES["one"]]))}

    @_locked
    def _columns(self) -> dict[str, Values]:
        self._checked_total()
        if not self._kept_columns:
            raise InputError("make the metrics with per_image=True to keep each image's scores")
        if len(self._kept) > 1 or not isinstance(self._kept[0]["one"], np.ndarray):
            joined = {
                name: np.concatenate([_on_host(batch[name]) for batch in self._kept])
                for name in self._kept_columns
            }
            self._kept = [joined]
        return self._kept[0]

    def counted(self) -> NDArray[np.bool_]:
        """Which images count, in the order that they came."""
        return self._columns()["one"] > 0

    def object_shares(self) -> Values:
        """How much of each mask is foreground; 0 if it was skipped."""
        shares: Values = self._columns()["foreground"] / self._columns()["pixels"].clip(1)
        return shares

    @_locked
    def per_image(self) -> dict[str, Values]:
        """Each image's S and scores as if it were alone; NaN if it was skipped."""
        scores = {"s": self._columns()["s"]} | self._evaluate(self._columns())
        return {name: np.where(self.counted(), values, np.nan) for name, values in scores.items()}

    def reweighted(self, weights: Values) -> dict[str, Values]:
        """The scores under each row of (R, images) weights that sum to 1."""
        return self._evaluate({name: weights @ item for name, item in self._columns().items()})
