"""The saliency scores by name, and how each follows from the columns of `fastsod.score_rows`.

Columns may be one image's, a dataset's averages, or a stack of either.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastsod.metrics.boundary import BOUNDARY_SCORES
from fastsod.score_rows import CONFUSION, CURVES, score_confusions
from fastsod.support.errors import InputError

Values = NDArray[np.float64]


class Score(NamedTuple):
    heading: str
    lower_is_better: bool
    columns: tuple[str, ...]
    formula: Callable[..., Any]  # of those columns


def _pooled(index: int, *counts: Values) -> Values:
    return score_confusions(np.stack(counts, axis=-1))[..., index]


def _area_under_roc(fpr: Values, recall: Values) -> Any:
    heights = recall - np.diff(recall, prepend=0) / 2  # trapezoids, starting from the origin
    return (np.diff(fpr, prepend=0) * heights).sum(axis=-1)


def _average_precision(precision: Values, recall: Values) -> Any:
    return (np.diff(recall, prepend=0) * precision).sum(axis=-1)


def _under_each_rule(name: str) -> dict[str, Score]:
    word = {"iou": "IoU", "dice": "Dice"}.get(name, name.upper() if len(name) <= 3 else name)
    is_error = name in ("ber", "fpr")
    best = "min" if is_error else "max"
    rules: dict[str, tuple[str, tuple[str, ...], Callable[..., Any]]] = {
        best: (best, (name,), partial(np.min if is_error else np.max, axis=-1)),
        "mean": ("mean", (name,), partial(np.mean, axis=-1)),
        "adp": ("adaptive", (f"adp_{name}",), np.asarray),
        "bin": ("binary", (f"bin_{name}",), np.asarray),
        "pooled": ("pooled", CONFUSION, partial(_pooled, CURVES.index(name))),
    }
    return {
        f"{key}_{name}": Score(f"{rule} {word}", is_error, columns, formula)
        for key, (rule, columns, formula) in rules.items()
        if name != "e" or key not in ("bin", "pooled")
    }


SCORES: dict[str, Score] = {
    "s": Score("S", False, ("s",), np.asarray),
    "mae": Score("MAE", True, ("mae",), np.asarray),
    "weighted_f": Score("weighted F", False, ("weighted_f",), np.asarray),
    "auc": Score("AUC", False, ("fpr", "recall"), _area_under_roc),
    "ap": Score("AP", False, ("precision", "recall"), _average_precision),
    **{key: score for name in CURVES for key, score in _under_each_rule(name).items()},
    **{key: Score(word, False, (key,), np.asarray) for key, word in BOUNDARY_SCORES.items()},
}
HEADLINE = ("s", "mae", "max_f", "mean_f", "adp_f", "weighted_f", "max_e", "mean_e", "adp_e")
GROUPS = {
    "headline": HEADLINE,
    "paper": ("s", "max_f", "max_e", "mae"),
    "boundary": tuple(BOUNDARY_SCORES),
    "all": (*HEADLINE, *SCORES),
    **{name: tuple(_under_each_rule(name)) for name in CURVES},
}


def choose_scores(asked: str | Iterable[str]) -> tuple[str, ...]:
    """The scores that names and groups stand for. A string separates them by commas."""
    chosen: list[str] = []
    for word in map(str.strip, asked.lower().split(",") if isinstance(asked, str) else asked):
        if word not in SCORES and word not in GROUPS:
            raise InputError(
                f"there is no score {word!r}; choose from {', '.join(GROUPS)}, s, mae, weighted_f, "
                f"auc, ap, {', '.join(BOUNDARY_SCORES)}, or put max_, mean_, adp_, bin_ or pooled_ "
                "first, as in bin_iou"
            )
        chosen += GROUPS.get(word, [word])
    return tuple(dict.fromkeys(chosen))
