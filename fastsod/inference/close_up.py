"""A second look at a subject that is small in its photo, and so got few of the network's pixels."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from fastsod.data.decoding import Size
from fastsod.data.photos import Photo
from fastsod.runtime.step import Floats

type Window = tuple[slice, slice]  # rows and columns of a photo
type Look = Callable[[Photo], Floats]  # gives the network's small map

WHOLE: Window = (slice(None), slice(None))
MARGIN = 0.15  # of the subject's longer side
LARGEST_SHARE = 0.7  # of the photo's area. A larger window shows the network nothing new.


def window_around(saliency: Floats, size: Size) -> Window | None:
    """In a photo of that size, from its small map. None if there is no subject, or a large one."""
    if not (is_subject := saliency > 0.5).any():
        return None
    cells = [np.flatnonzero(is_subject.any(axis=other))[[0, -1]] for other in (1, 0)]
    # By axis, the subject's start and end in the photo's pixels.
    spans = (np.array(cells) + np.array([0, 1])) * np.divide(size, saliency.shape)[:, None]
    room = MARGIN * np.ptp(spans, axis=1).max()
    starts = np.floor(spans[:, 0] - room).clip(min=0).astype(int)
    ends = np.minimum(np.ceil(spans[:, 1] + room), size).astype(int)
    if (ends - starts).prod() > LARGEST_SHARE * size[0] * size[1]:
        return None
    return slice(starts[0], ends[0]), slice(starts[1], ends[1])


def _is_cut_off(is_subject: NDArray[np.bool_], window: Window, size: Size) -> bool:
    """Whether the subject reaches an edge of the window that is not an edge of the photo."""
    return any(
        (span.start > 0 and lines[0].any()) or (span.stop < length and lines[-1].any())
        for lines, span, length in zip((is_subject, is_subject.T), window, size, strict=True)
    )


def close_up(photo: Photo, saliency: Floats, look: Look) -> tuple[Window, Floats]:
    """The part of `photo` that holds the subject of its map, and the best map of that part."""
    if (window := window_around(saliency, photo.size)) is None:
        return WHOLE, saliency
    alpha = None if photo.alpha is None else photo.alpha[window]
    closer = look(photo._replace(pixels=photo.pixels[window], alpha=alpha))
    is_subject = closer > 0.5
    if not is_subject.any() or _is_cut_off(is_subject, window, photo.size):
        return WHOLE, saliency
    return window, closer
