"""Checking from their headers that saved maps fit their ground truth."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from fastsod.data.decoding import UPRIGHT, Size, read_header, turned_size
from fastsod.data.depth import read_map_header
from fastsod.data.orientation import label_turn, lie_differently, on_its_side
from fastsod.support.errors import InputError, name_some, noting, raise_problems
from fastsod.support.progress import progress


def _truth_size(truth: Path, photo: Path | None, label_orientation: str) -> Size:
    """Maps follow the photo as it is shown, so a photo that EXIF turns bears on its label too."""
    header, photo_header = read_map_header(truth), None
    with suppress(InputError):  # Saved maps can be scored without their photos.
        photo_header = read_header(photo) if photo and label_orientation != "shown" else None
    if photo_header is None or photo_header.orientation == UPRIGHT:
        return header.size
    if label_orientation == "auto" and lie_differently(header.size, photo_header.size):
        return header.size  # The maps' own sizes show whether they lie as it does.
    return turned_size(
        header.size, label_turn(header, truth, photo_header, photo, label_orientation)
    )


def check_sizes(
    truths: Sequence[Path],
    maps: Mapping[str, Mapping[Path, Path]],
    photos: Mapping[Path, Path],
    label_orientation: str,
) -> list[str]:
    """Raise for all that is wrong, and return notes on the maps that need resizing.

    `maps` are by method and then by file of ground truth, as `photos` are.
    """
    problems: list[str] = []
    sizes: dict[Path, Size] = {}
    truth_sizes: dict[Path, Size] = {}
    for truth in progress(truths, "Checking", len(truths)):
        with noting(problems):
            truth_sizes[truth] = _truth_size(truth, photos.get(truth), label_orientation)
        for own in maps.values():
            with noting(problems):
                sizes[own[truth]] = read_map_header(own[truth]).size
    raise_problems(problems)
    resized_counts = {}
    for method, own in maps.items():
        pairs = [(own[truth], sizes[own[truth]], truth, truth_sizes[truth]) for truth in truths]
        # A network with one output size gives it for landscapes and portraits alike.
        has_one_size = len({size for _, size, _, _ in pairs}) == 1 < len({*truth_sizes.values()})
        problems += [
            on_its_side(path, size, truth, wanted)
            for path, size, truth, wanted in pairs
            if lie_differently(size, wanted) and (not has_one_size or size == wanted[::-1])
        ]
        resized_counts[method] = sum(size != wanted for _, size, _, wanted in pairs)
    raise_problems(problems)
    counts = [
        f"{count} of {method}'s" if len(maps) > 1 else count
        for method, count in resized_counts.items()
        if count
    ]
    return [f"Maps resized to their ground truth: {name_some(counts, 20)}."] if counts else []
