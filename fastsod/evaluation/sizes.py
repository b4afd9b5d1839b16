"""Checking from their headers that saved maps fit their ground truth."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from fastsod.data.decoding import UPRIGHT, Size, read_header, turned_size
from fastsod.data.depth import read_map_header
from fastsod.data.orientation import label_turn, lie_differently, on_its_side
from fastsod.support.errors import InputError, name_some, noting, raise_problems
from fastsod.support.forks import map_in_forks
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

    def read_sizes(truth: Path) -> tuple[list[Size], list[str]]:
        """The truth's, and then each method's; or else what is wrong."""
        sizes, faults = [], list[str]()
        with noting(faults):
            sizes.append(_truth_size(truth, photos.get(truth), label_orientation))
        for own in maps.values():
            with noting(faults):
                sizes.append(read_map_header(own[truth]).size)
        return sizes, faults

    rows = list(progress(map_in_forks(read_sizes, truths), "Checking", len(truths)))
    problems = [fault for _, faults in rows for fault in faults]
    raise_problems(problems)
    truth_sizes, *map_sizes = zip(*(sizes for sizes, _ in rows), strict=True)
    resized_counts = {}
    for (method, own), sizes in zip(maps.items(), map_sizes, strict=True):
        # A network with one output size gives it for landscapes and portraits alike.
        has_one_size = len({*sizes}) == 1 < len({*truth_sizes})
        pairs = list(zip(truths, sizes, truth_sizes, strict=True))
        problems += [
            on_its_side(own[truth], size, truth, wanted)
            for truth, size, wanted in pairs
            if lie_differently(size, wanted) and (not has_one_size or size == wanted[::-1])
        ]
        resized_counts[method] = sum(size != wanted for _, size, wanted in pairs)
    raise_problems(problems)
    counts = [
        f"{count} of {method}'s" if len(maps) > 1 else count
        for method, count in resized_counts.items()
        if count
    ]
    return [f"Maps resized to their ground truth: {name_some(counts, 20)}."] if counts else []
