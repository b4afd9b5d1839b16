"""Maps of one channel, however many they were saved with, and predicted saliency among them."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fastsod.data.decoding import Values, read_stored
from fastsod.data.listing import evenly_spaced, files_in
from fastsod.data.photos import to_eight_bits
from fastsod.support.errors import InputError, noting

GREY_TOLERANCE = 24  # between the channels of a grey picture, which lossy formats pull apart
EVIDENCE_FILES = 64  # of a folder, from which its encoding is decided


def has_colour(values: Values) -> bool:
    """Of (H, W) or (H, W, C) values. Only eight-bit formats are lossy, so only those get slack."""
    if values.ndim == 2:
        return False
    red, green, blue = (values[..., channel] for channel in range(3))
    if values.dtype != np.uint8:
        return not all(np.array_equal(band, green, equal_nan=True) for band in (red, blue))
    gaps = (np.maximum(band, green) - np.minimum(band, green) for band in (red, blue))
    return any(gap.max() > GREY_TOLERANCE for gap in gaps)


def one_channel(values: Values, name: object, kind: str) -> Values:
    """(H, W) from what should be a `kind` of grey map. Any alpha is dropped."""
    if values.ndim == 2:
        return values
    if has_colour(values):
        raise InputError(f"{name} is in colour (colour-mapped or HHA?), but a {kind} must be grey")
    if values.dtype != np.uint8:
        return values[..., 0]
    return np.asarray(Image.fromarray(values).convert("L"))


def varying_alpha(values: Values, name: object) -> NDArray[np.uint8] | None:
    if values.shape[2:] != (4,) or (alpha := values[..., 3]).min() == alpha.max():
        return None
    return np.asarray(alpha) if alpha.dtype == np.uint8 else to_eight_bits(alpha, name)


def on_black(grey: Values, alpha: NDArray[np.uint8]) -> NDArray[np.uint8]:
    levels: NDArray[np.uint8] = np.rint(grey * (alpha / 255)).astype(np.uint8)
    return levels


def border(values: Values) -> Values:
    return np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]])


def check_clear_is_background(grey: Values, alpha: NDArray[np.uint8], name: object) -> None:
    """A map whose white was made transparent has its object in the clear part."""
    if grey[alpha > 0].max() < grey.max() and (border(alpha) > 0).mean() > 0.5:
        raise InputError(
            f"{name} is clear where it is brightest, so either part could be the object; "
            "save it without transparency"
        )


class SaliencyReader:
    """Reads predicted maps as (H, W) uint8. Threads may share one."""

    def __init__(self) -> None:
        self._uses_sixteen_bits: dict[Path, bool] = {}  # by folder

    def _is_dark_in_sixteen_bits(self, path: Path) -> bool:
        """Values up to 255 in a 16-bit file are nearly black if the folder's others go higher."""
        if path.parent not in self._uses_sixteen_bits:
            peaks = [0]
            for file in evenly_spaced(files_in(path.parent), EVIDENCE_FILES):
                with noting([]):  # A bad file is named when its own turn comes.
                    peaks.append(np.atleast_3d(read_stored(file).values)[..., 0].max())
            self._uses_sixteen_bits[path.parent] = max(peaks) > 255
        return self._uses_sixteen_bits[path.parent]

    def _levels(self, grey: Values, path: Path) -> NDArray[np.uint8]:
        if grey.dtype == np.uint8:
            return np.asarray(grey)
        if grey.min() >= 0 and (peak := grey.max()) <= 255:
            if grey.dtype.kind == "f" and peak > 1 and not (grey % 1).any():
                return grey.astype(np.uint8)
            if grey.dtype.kind != "f" and (peak == 255 or not self._is_dark_in_sixteen_bits(path)):
                return grey.astype(np.uint8)
        return to_eight_bits(grey, path)

    def __call__(self, path: Path) -> NDArray[np.uint8]:
        values = read_stored(path).values
        grey = self._levels(one_channel(values, path, "saliency map"), path)
        if (alpha := varying_alpha(values, path)) is None:
            return grey
        # Painted on a clear layer: in one shade, the alpha is the map; otherwise clear is black.
        if np.ptp(grey[alpha > 0]) > 0:
            return on_black(grey, alpha)
        check_clear_is_background(grey, alpha, path)
        return alpha
