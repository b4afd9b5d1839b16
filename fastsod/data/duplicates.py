"""Finding photos that two datasets share, even if one was resized or saved in another format."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

SIDE = 16
LARGEST_DIFFERENCE = 0.05  # between two thumbnails, as a share of their contrast
# A photo is compared only with those that share one of its keys, so the time a photo stays flat.
# A key is the signs of some slow cosine components, which copies all but certainly agree on.
KEYS, KEY_BITS = 4, 16
LONGEST_LIST = 32  # of the photos under one key that are compared: video frames share their keys
_COSINES = np.cos(np.pi / SIDE * np.outer(np.arange(1, 9), np.arange(SIDE) + 0.5))


def thumbnail(photo: Image.Image) -> NDArray[np.uint8]:
    return np.asarray(photo.resize((SIDE, SIDE), Image.Resampling.BOX))


def _keys(small: NDArray[np.uint8]) -> list[bytes]:
    signs = (_COSINES @ small.sum(axis=2) @ _COSINES.T > 0).reshape(KEY_BITS, KEYS)
    return [small.tobytes(), *(bytes([key, *np.packbits(signs[:, key])]) for key in range(KEYS))]


def shared_photos(
    datasets: Sequence[Sequence[NDArray[np.uint8]]],
) -> Iterator[tuple[tuple[int, int], tuple[int, int]]]:
    """Each photo that an earlier dataset has too: (dataset, index) of that one, then of this."""
    seen: dict[bytes, list[tuple[int, int]]] = defaultdict(list)
    for number, thumbnails in enumerate(datasets):
        keys = [_keys(small) for small in thumbnails]
        for index, small in enumerate(thumbnails):
            places = [place for key in keys[index] for place in seen.get(key, [])[:LONGEST_LIST]]
            if places:
                others = np.array([datasets[dataset][at] for dataset, at in places], np.float32)
                differences = np.abs(others - small).mean(axis=(1, 2, 3))
                if differences.min() <= LARGEST_DIFFERENCE * small.std(axis=(0, 1)).mean():
                    yield places[differences.argmin()], (number, index)
        for index, own_keys in enumerate(keys if number < len(datasets) - 1 else ()):
            for key in own_keys:
                seen[key].append((number, index))
