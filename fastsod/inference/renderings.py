"""The pictures that a prediction can be saved as, each at its photo's size."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fastsod.data.colour import to_srgb
from fastsod.inference.close_up import WHOLE, Look, close_up
from fastsod.inference.engine import ENLARGED, RESIDENT, Prepared
from fastsod.inference.matting import refine_edges, remove_specks
from fastsod.inference.styles import BLUR, Style, finish_cut_out
from fastsod.inference.transparency import is_cut_out
from fastsod.runtime.enlarging import enlarge
from fastsod.runtime.matting import estimate_foreground
from fastsod.runtime.step import Floats
from fastsod.support.aliases import Array
from fastsod.support.pixels import MASK_THRESHOLD, quantise

TINT, TINT_STRENGTH = (255, 40, 90), 0.5


class Prediction:
    """One picture's maps at the network's size. They are enlarged only when asked for.

    With `look`, a cut-out runs the network again on a small subject's surroundings.
    """

    def __init__(
        self, maps: dict[str, Array], source: Prepared, threads: int, look: Look | None = None
    ) -> None:
        self._maps, self._threads, self._look = maps, threads, look
        self._image = source.image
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

    def steady(self, steadier: Callable[[Floats, NDArray[np.uint8]], Floats]) -> None:
        """Replace the small map by what `steadier` makes of it and its picture."""
        self._look = None  # A window that moves from frame to frame would flicker.
        if "saliency" in self._maps:
            self._maps["saliency"] = steadier(self._maps["saliency"], self._image)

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

    def mask(self, threshold: float | None) -> NDArray[np.uint8]:
        highest_dark = MASK_THRESHOLD if threshold is None else round(255 * threshold)
        return (self.levels > highest_dark) * np.uint8(255)

    def convert_to_srgb(self) -> None:
        """Have `cut_out` and `overlay` in sRGB, which a colour or a backdrop is taken to be in."""
        if self._photo is not None and self.icc_profile is not None:
            pixels = to_srgb(self._photo.pixels, self.icc_profile)
            self._photo = self._photo._replace(pixels=pixels, profile=None)

    def cut_out(self) -> NDArray[np.uint8]:
        """Black where it is clear, so that the background is gone, and not merely hidden."""
        assert self._photo is not None
        if (alpha := self._object_alpha) is not None:
            return np.dstack([self._photo.pixels * (alpha > 0)[..., None], alpha])
        window, saliency = WHOLE, self._maps["saliency"]
        if self._look is not None:
            window, saliency = close_up(self._photo, saliency, self._look)
        alpha = np.zeros(self._size, np.uint8)
        alpha[window] = refine_edges(self._photo.flattened()[window], saliency, self._threads)
        remove_specks(alpha)
        if self._alpha is not None:
            alpha[self._alpha == 0] = 0
        cut = estimate_foreground(self._photo.pixels, alpha, self._threads)
        if self._alpha is not None:
            np.minimum(alpha, self._alpha, out=cut[..., 3])
        return cut

    def styled_cut_out(self, style: Style) -> NDArray[np.uint8]:
        if style.background not in (None, BLUR):
            self.convert_to_srgb()
        assert self._photo is not None
        return finish_cut_out(self.cut_out(), self._photo.flattened(), style, self._threads)

    def overlay(self) -> NDArray[np.uint8]:
        assert self._photo is not None
        tinted = Image.fromarray(self._photo.pixels)
        strength = Image.fromarray(self.levels).point(lambda level: TINT_STRENGTH * level)
        tinted.paste(TINT, mask=strength)
        if self._alpha is not None:
            tinted.putalpha(Image.fromarray(self._alpha))
        return np.asarray(tinted)


RENDERINGS: dict[str, Callable[[Prediction, Style], NDArray[np.uint8]]] = {
    "map": lambda prediction, _: prediction.levels,
    "mask": lambda prediction, style: prediction.mask(style.threshold),
    "cutout": Prediction.styled_cut_out,
    "overlay": lambda prediction, _: prediction.overlay(),
    "depth": lambda prediction, _: quantise(prediction.depth()),
}
NEED_THE_PHOTO = {"cutout", "overlay"}
