"""Whether a mask or depth map lies the same way as its photo."""

from pathlib import Path

from fastsod.data.decoding import QUARTER_TURNS, UPRIGHT, Header, Size, read_header, turned_size
from fastsod.data.depth import read_map_header
from fastsod.support.errors import InputError

SQUARE = 1.05  # Up to this ratio of its sides, a picture is neither landscape nor portrait.
CURE = (
    "pass --label-orientation shown if the labels line up with the photo as a viewer shows it, or "
    "stored if with its pixels as they are stored (label_orientation= in Python)"
)


def lie_differently(size: Size, other: Size) -> bool:
    """Whether one is landscape and the other portrait, at any scale."""
    narrow, wide = sorted((size[1] / size[0], other[1] / other[0]))
    return (size != other and size == other[::-1]) or (narrow < 1 / SQUARE and wide > SQUARE)


def on_its_side(name: object, size: Size, other_name: object, other: Size) -> str:
    return (
        f"{name} is {size[1]}×{size[0]} but {other_name} is {other[1]}×{other[0]}; "
        "rotate one to match the other"
    )


def label_turn(
    label: Header, name: object, photo: Header, photo_name: object, label_orientation: str
) -> int:
    """The EXIF orientation that lines a label up with its upright photo.

    A label of another size is resized to fit, which would silently ruin one that lies otherwise.
    """
    is_open = photo.orientation != UPRIGHT and label.orientation == UPRIGHT
    turn = photo.orientation if is_open and label_orientation == "stored" else UPRIGHT
    if lie_differently(size := turned_size(label.size, turn), photo.size):
        cure = f", or {CURE}" if is_open and photo.orientation in QUARTER_TURNS else ""
        raise InputError(on_its_side(name, size, photo_name, photo.size) + cure)
    # A quarter turn shows in the sizes, unless they are square. A half turn or a mirror never does.
    sizes_tell = lie_differently(turned_size(label.size, photo.orientation), photo.size)
    if is_open and label_orientation == "auto" and not sizes_tell:
        raise InputError(f"EXIF turns or mirrors {photo_name}, but not {name}; {CURE}")
    return turn


def read_label_turn(label: Path, photo: Path, label_orientation: str) -> int:
    return label_turn(read_map_header(label), label, read_header(photo), photo, label_orientation)
