"""Recognising a photo without keeping it, even after resizing or saving in another format.

Weight files store these hashes, so what a hash holds must not change.
"""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fastsod.data.photos import read_srgb

HASH_BYTES = 32  # 224 signs of slow cosine components, the mean red, green and blue, and contrast
SIGN_BYTES = 28
LEAST_DECODED_SIDE = 128
SIDE, FREQUENCIES = 32, 15
DEAD_ZONE = 0.02  # of the components' root mean square. Drawings have many at zero, give or take.
# Fewer than the 14 words of 16 signs, so that two matching hashes have a whole word in common.
MOST_FLIPPED_SIGNS = 13
LARGEST_LEVEL_GAP = 6
MOST_CANDIDATES = 32  # of the hashes that share a word: the frames of a video share many
_COSINES = np.cos(np.pi / SIDE * np.outer(np.arange(FREQUENCIES), np.arange(SIDE) + 0.5))

Hashes = NDArray[np.uint8]  # (N, HASH_BYTES)


def hash_pixels(pixels: NDArray[np.uint8]) -> bytes:
    """Of (H, W, 3) sRGB."""
    small = np.asarray(Image.fromarray(pixels).resize((SIDE, SIDE), Image.Resampling.BILINEAR))
    grey = small @ np.array([0.299, 0.587, 0.114])
    components = (_COSINES @ grey @ _COSINES.T).ravel()[1:]
    signs = components > DEAD_ZONE * np.sqrt(np.mean(components**2)) + 1e-6
    levels = np.rint([*small.mean(axis=(0, 1)), grey.std()]).astype(np.uint8)
    return bytes(np.packbits(signs)) + bytes(levels)


def hash_photo(path: Path) -> bytes:
    return hash_pixels(read_srgb(path, LEAST_DECODED_SIDE))


def _table(hashes: bytes) -> Hashes:
    return np.frombuffer(hashes, np.uint8).reshape(-1, HASH_BYTES)


def _are_alike(first: Hashes, second: Hashes) -> NDArray[np.bool_]:
    flipped = np.bitwise_count(first[:, :SIGN_BYTES] ^ second[:, :SIGN_BYTES]).sum(axis=1)
    gaps = np.abs(first[:, SIGN_BYTES:].astype(int) - second[:, SIGN_BYTES:]).max(axis=1)
    return np.asarray((flipped <= MOST_FLIPPED_SIGNS) & (gaps <= LARGEST_LEVEL_GAP))


def find_copies(hashes: bytes, known: bytes) -> dict[int, int]:
    """For each of some joined hashes whose photo is among the `known`, the two places."""
    own, others = _table(hashes), _table(known)
    exact = {row.tobytes(): place for place, row in enumerate(others)}
    found = np.array([exact.get(row.tobytes(), -1) for row in own], int)
    for word in range(SIGN_BYTES // 2):
        wanted, offered = (table.view(np.uint16)[:, word] for table in (own, others))
        order = np.argsort(offered, kind="stable")
        first, end = (np.searchsorted(offered[order], wanted, side) for side in ("left", "right"))
        for offset in range(MOST_CANDIDATES):
            if not (rows := np.flatnonzero((found < 0) & (first + offset < end))).size:
                break
            candidates = order[first[rows] + offset]
            alike = _are_alike(own[rows], others[candidates])
            found[rows[alike]] = candidates[alike]
    return {place: int(match) for place, match in enumerate(found) if match >= 0}
