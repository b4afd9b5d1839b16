"""Ground-truth masks. A file shows its kind, and its folder decides what its grey levels mean.

A mask of 0 and 128 is an object in a folder of class numbers. Among PASCAL-S's graded masks it is
one that too few viewers chose, and published scores count it as empty.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fastsod.data import grey_maps
from fastsod.data.decoding import Stored, Values, read_stored
from fastsod.data.grey_maps import EVIDENCE_FILES, GREY_TOLERANCE, border
from fastsod.data.listing import evenly_spaced
from fastsod.data.photos import to_eight_bits
from fastsod.support.errors import InputError, noting
from fastsod.support.pixels import LARGEST_CLASS, MASK_THRESHOLD, STRAY_SHARE, VOID

VOC_VOID_COLOUR = (224, 224, 192)
MOST_CLASSES = 32  # in one mask. More levels or colours than this come from soft edges or JPEG.
PLAIN_EVIDENCE = 6  # This many masks with white objects settle a folder without reading more.


class Kind(StrEnum):
    """How a mask looks, in the words that reports use."""

    BINARY = "black and white"
    GRADED = "grey levels"  # some of them between 128 and 255
    ZERO_ONE = "0 and 1"
    NUMBERED = "class numbers"  # up to LARGEST_CLASS
    VOIDED = "class numbers with void"
    FAINT = "no level above 128"
    COLOURED = "colours on a background"
    CUT_OUT = "cut-out"
    BLACK = "black"


class Mask(NamedTuple):
    salient: NDArray[np.bool_]  # (H, W)
    kind: Kind


class _Look(NamedTuple):
    levels: NDArray[np.uint8]  # (H, W); 0 and 255 for the kinds that need no decision
    kind: Kind

    @property
    def is_soft(self) -> bool:
        return int(np.count_nonzero(Image.fromarray(self.levels).histogram())) > MOST_CLASSES


def _one_soft_colour(rgb: Values, path: Path) -> NDArray[np.bool_]:
    """One colour on black, with the fringes of antialiasing or JPEG."""
    brightness = rgb.max(axis=2)
    peak = float(brightness.max())
    salient: NDArray[np.bool_] = brightness > peak / 2
    colours = rgb[salient].astype(np.float32)
    strays = np.abs(colours - np.median(colours, axis=0)).max(axis=1) > peak / 4
    if strays.mean() > 0.25 or not (~salient).any() or np.median(brightness[~salient]) > peak / 8:
        raise InputError(
            f"{path} is in colour, like a photo or a heat map, but a mask must be grey, or flat "
            "colours on black"
        )
    return salient


def _coloured(stored: Stored, path: Path) -> NDArray[np.bool_]:
    """Annotation tools draw each object in a colour, on black."""
    rgb, indices = stored.values[..., :3], stored.indices
    rgb = rgb if rgb.dtype == np.uint8 else to_eight_bits(rgb, path)
    if Image.fromarray(rgb).getcolors(MOST_CLASSES) is None:
        return _one_soft_colour(rgb, path)
    background = rgb.max(axis=2) <= GREY_TOLERANCE
    void = (rgb == VOC_VOID_COLOUR).all(axis=2)
    if indices is not None:
        # In a GIF, the only object's colour can have the last index by chance.
        if ((indices != VOID) & ~background).any():
            void |= indices == VOID
        if not background.any() and (border(indices) == 0).mean() > 0.5:
            background = indices == 0
    objects: NDArray[np.bool_] = ~(background | void)
    if not background.any() and len(np.unique(rgb[objects], axis=0)) > 1:
        raise InputError(
            f"{path} is in colour and has no black, so any of its colours could be the "
            "background; save it as white objects on black"
        )
    return objects


def _eight_bit_levels(grey: Values, path: Path) -> NDArray[np.uint8]:
    if grey.dtype == np.uint8:
        return np.asarray(grey)
    if grey.min() >= 0 and grey.max() <= 255 and not (grey % 1).any():
        return grey.astype(np.uint8)  # 0/1, class numbers or 0/255, whatever the container
    levels = to_eight_bits(grey, path)
    return levels if grey.dtype.kind == "f" else np.maximum(levels, grey > 0)  # No class is lost.


def _is_drawn_in_black_and_white(values: Values, alpha: NDArray[np.uint8]) -> bool:
    """Whether the opaque part is a mask in its own right, and not a piece of a photo."""
    opaque = values[..., :3][alpha > 0] / np.iinfo(values.dtype).max
    black, white = (opaque.max(axis=1) < 0.02).mean(), (opaque.min(axis=1) > 0.98).mean()
    return bool(min(black, white) > 0 and black + white > 0.9)


def _grey_look(levels: NDArray[np.uint8]) -> _Look:
    top = int((levels + np.uint8(1)).max()) - 1  # the highest level but 255, which wraps round
    has_white = levels.max() == VOID
    if top <= 0:
        return _Look(levels, Kind.BINARY if has_white else Kind.BLACK)
    if top > LARGEST_CLASS:
        return _Look(levels, Kind.GRADED if has_white or top > MASK_THRESHOLD else Kind.FAINT)
    if has_white:
        white_count = np.count_nonzero(levels == VOID)
        are_strays = np.count_nonzero(levels) - white_count <= STRAY_SHARE * white_count
        return _Look(levels, Kind.GRADED if are_strays else Kind.VOIDED)
    return _Look(levels, Kind.ZERO_ONE if top == 1 else Kind.NUMBERED)


def _look(path: Path) -> _Look:
    stored = read_stored(path)
    values, alpha = stored.values, grey_maps.varying_alpha(stored.values, path)
    has_colour = grey_maps.has_colour(values)
    if alpha is not None and values.dtype.kind == "u":
        if not _is_drawn_in_black_and_white(values, alpha) and stored.indices is None:
            if np.ptp(values[..., :3][alpha > 0]) == 0:
                grey_maps.check_clear_is_background(values[..., 1], alpha, path)
            return _Look(alpha, Kind.CUT_OUT)
        if has_colour:
            stored = stored._replace(values=values * (alpha > 0)[..., None])
    if has_colour:
        return _Look(_coloured(stored, path) * np.uint8(255), Kind.COLOURED)
    levels = _eight_bit_levels(grey_maps.one_channel(values, path, "mask"), path)
    if alpha is None:
        return _grey_look(levels)
    if np.ptp(levels[alpha > 0]) > 0:
        return _grey_look(grey_maps.on_black(levels, alpha))
    grey_maps.check_clear_is_background(levels, alpha, path)
    return _Look(alpha, Kind.CUT_OUT)


def _ambiguous(cause: str) -> InputError:
    return InputError(
        f"{cause}; save the masks alike, or pass --mask-encoding levels (salient above 128) or "
        "classes (salient unless 0 or 255)"
    )


def _evidence(paths: Sequence[Path]) -> dict[Path, tuple[Kind, bool]]:
    """The kinds of some masks from all over a folder, and whether each is soft."""
    found: dict[Path, tuple[Kind, bool]] = {}
    for most in (PLAIN_EVIDENCE, EVIDENCE_FILES):
        for path in evenly_spaced(paths, most):
            with noting([]):  # A bad file is named when its own turn comes.
                if path not in found:
                    found[path] = ((look := _look(path)).kind, look.is_soft)
        if found and all(kind in (Kind.BINARY, Kind.GRADED) for kind, _ in found.values()):
            break
    return found


@dataclass(frozen=True)
class MaskReader:
    """Reads one folder's masks under one encoding."""

    has_classes: bool = False
    white_is_void: bool = False  # even in a mask that has no other level
    is_given: bool = False

    @classmethod
    def for_files(cls, encoding: str, paths: Sequence[Path]) -> "MaskReader":
        if encoding != "auto":
            return cls(encoding == "classes", encoding == "classes", is_given=True)
        evidence = _evidence(paths)
        count = Counter(kind for kind, _ in evidence.values())
        bright = count[Kind.BINARY] + count[Kind.GRADED]
        numbered = count[Kind.NUMBERED] + count[Kind.VOIDED]
        is_soft = any(is_soft for _, is_soft in evidence.values())
        if bright and not numbered and count[Kind.FAINT] <= bright:
            return cls()
        if not bright and not is_soft:
            return cls(True, count[Kind.VOIDED] > 0)
        # A mask with void but no object is black and white. Such masks are few.
        if count[Kind.VOIDED] and not is_soft and 3 * bright <= len(evidence):
            return cls(True, True)
        examples = {kind: path.name for path, (kind, _) in reversed(evidence.items())}
        kinds = ", ".join(f"{count[kind]} with {kind} ({examples[kind]})" for kind in count)
        raise _ambiguous(f"cannot tell what the levels in {paths[0].parent} mean: it has {kinds}")

    def _check(self, look: _Look, path: Path) -> None:
        """The folder was judged by some of its files, and each of the others must fit."""
        if look.kind in (Kind.NUMBERED, Kind.VOIDED) and not self.has_classes:
            raise _ambiguous(f"{path} holds class numbers, but its folder has white objects")
        if not self.has_classes or look.kind not in (Kind.NUMBERED, Kind.FAINT, Kind.GRADED):
            return
        if look.is_soft and look.kind != Kind.GRADED:
            raise _ambiguous(f"{path} has faint, soft levels, but its folder has class numbers")
        if look.levels.min() > 0 and np.ptp(look.levels) > 0:
            raise InputError(f"{path} numbers its classes without a 0; make the background 0")

    def __call__(self, path: Path) -> Mask:
        levels, kind = look = _look(path)
        if not self.is_given:
            self._check(look, path)
        if kind == Kind.ZERO_ONE:
            return Mask(levels > 0, kind)
        has_numbers = self.has_classes and kind not in (Kind.COLOURED, Kind.CUT_OUT)
        if kind == Kind.BINARY:
            has_numbers = self.white_is_void
        elif kind == Kind.GRADED and has_numbers and look.is_soft:
            has_numbers = self.is_given
        if not has_numbers:
            return Mask(levels > MASK_THRESHOLD, kind)
        has_void = levels.max() == VOID
        return Mask((levels > 0) & (levels < VOID), Kind.VOIDED if has_void else Kind.NUMBERED)

    def describe(self) -> str:
        rule = "salient above 128"
        if self.has_classes:
            rule = "salient unless 0" + " or void, 255" * self.white_is_void
        return f"{rule} ({'as given' if self.is_given else 'decided from the masks'})"
