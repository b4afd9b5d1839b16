"""The pictures that a prediction can be saved as, each at its photo's size."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fastsod.inference.engine import ENLARGED, RESIDENT, Prepared
from fastsod.inference.matting import refine_edges
from fastsod.inference.transparency import is_cut_out
from fastsod.runtime.enlarging import enlarge
from fastsod.runtime.step import Floats
from fastsod.support.aliases import Array
from fastsod.support.pixels import MASK_THRESHOLD, quantise

TINT, TINT_STRENGTH = (255, 40, 90), 0.5


class Prediction:
    """One picture's maps at the network's size. They are enlarged only when asked for."""

    def __init__(self, maps: dict[str, Array], source: Prepared, threads: int) -> None:
        self._maps, self._threads = maps, threads
        self._size, self._alpha, self._photo = source.size, source.alpha, source.photo

    @property
    def icc_profile(self) -> bytes | None:
        """That of the colours in `cut_out` and `overlay`, which are the photo's own."""
        profile = self._photo and self._photo.profile
        return profile if isinstance(profile, bytes) else None

    def _enlarged(self, name: str) -> Floats:
        return enlarge(self._maps[name], self._size, self._threads)

    @cached_property
    def _object_alpha(self) -> NDArray[np.uint8] | None:
        """The photo's own alpha, if it is a cut-out already."""
        if self._alpha is None or not is_cut_out(self._alpha, self._maps["saliency"]):
            return None
        return self._alpha

    def small_saliency(self) -> Floats:
        """As the network gave it, for the photo squeezed into a square."""
        small: Floats = self._maps["saliency"]
        return small

    def saliency(self) -> NDArray[np.float32]:
        if self._object_alpha is not None:
            return np.divide(self._object_alpha, 255, dtype=np.float32)
        # Interpolation stays between its two values, so this is still within [0, 1].
        saliency: Floats = (
            self._maps.pop(ENLARGED) if ENLARGED in self._maps else self._enlarged("saliency")
        )
        if self._alpha is not None:  # What is clear is not salient.
            np.minimum(saliency, self._alpha / np.float32(255), out=saliency)
        return saliency

    def saliency_to_score(self) -> Array:
        """`saliency`, left on the GPU that made it, if one did."""
        is_resident = RESIDENT in self._maps and self._alpha is None
        return self._maps[RESIDENT] if is_resident else self.saliency()

    def depth(self) -> NDArray[np.float32]:
        """Stretched to [0, 1], with near high."""
        depth = self._enlarged("depth")
        depth -= depth.min()
        depth /= max(float(depth.max()), 1e-12)
        return depth

    @cached_property
    def levels(self) -> NDArray[np.uint8]:
        levels: NDArray[np.uint8] = quantise(self.saliency())
        return levels

    def cut_out(self) -> NDArray[np.uint8]:
        assert self._photo is not None
        if (alpha := self._object_alpha) is None:
            alpha = refine_edges(self._photo.flattened(), self._maps["saliency"], self._threads)
        if self._alpha is not None:
            alpha = np.minimum(alpha, self._alpha)
        cut, clear = Image.fromarray(self._photo.pixels), Image.fromarray(alpha == 0)
        cut.paste(0, mask=clear)  # so that the background is gone, and not merely hidden
        cut.putalpha(Image.fromarray(alpha))
        return np.asarray(cut)

    def overlay(self) -> NDArray[np.uint8]:
        assert self._photo is not None
        tinted = Image.fromarray(self._photo.pixels)
        strength = Image.fromarray(self.levels).point(lambda level: TINT_STRENGTH * level)
        tinted.paste(TINT, mask=strength)
        if self._alpha is not None:
            tinted.putalpha(Image.fromarray(self._alpha))
        return np.asarray(tinted)


RENDERINGS: dict[str, Callable[[Prediction], NDArray[np.uint8]]] = {
    "map": lambda prediction: prediction.levels,
    "mask": lambda prediction: (prediction.levels > MASK_THRESHOLD) * np.uint8(255),
    "cutout": Prediction.cut_out,
    "overlay": Prediction.overlay,
    "depth": lambda prediction: quantise(prediction.depth()),
}
NEED_THE_PHOTO = {"cutout", "overlay"}
