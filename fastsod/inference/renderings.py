"""The pictures that a prediction can be saved as, each at its photo's size."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from fastsod.data.images import Size
from fastsod.inference.matting import refine_edges
from fastsod.ops.resampling import resize
from fastsod.pixels import MASK_THRESHOLD, quantise

TINT, TINT_STRENGTH = (255, 40, 90), 0.5


class Prediction:
    """One picture's maps at the network's size. They are enlarged only when asked for."""

    def __init__(
        self, maps: dict[str, Tensor], size: Size, photo: NDArray[np.uint8] | None
    ) -> None:
        self._maps, self._size, self._photo = maps, size, photo

    def _enlarged(self, name: str) -> Tensor:
        return resize(self._maps[name][None], self._size)[0, 0]

    def saliency(self) -> NDArray[np.float32]:
        with torch.inference_mode():
            return self._enlarged("saliency").clamp_(0, 1).numpy()

    def depth(self) -> NDArray[np.float32]:
        """Stretched to [0, 1], with near high."""
        depth = self._enlarged("depth")
        depth = depth - depth.min()
        return (depth / depth.max().clamp_min(1e-12)).numpy()

    @cached_property
    def levels(self) -> NDArray[np.uint8]:
        levels: NDArray[np.uint8] = quantise(self.saliency())
        return levels

    def cut_out(self) -> NDArray[np.uint8]:
        assert self._photo is not None
        alpha = refine_edges(self._photo, self._maps["saliency"][0].numpy())
        cut, clear = Image.fromarray(self._photo), Image.fromarray(alpha == 0)
        cut.paste(0, mask=clear)  # so that the background is gone, and not merely hidden
        cut.putalpha(Image.fromarray(alpha))
        return np.asarray(cut)

    def overlay(self) -> NDArray[np.uint8]:
        assert self._photo is not None
        tinted = Image.fromarray(self._photo)
        strength = Image.fromarray(self.levels).point(lambda level: TINT_STRENGTH * level)
        tinted.paste(TINT, mask=strength)
        return np.asarray(tinted)


RENDERINGS: dict[str, Callable[[Prediction], NDArray[np.uint8]]] = {
    "map": lambda prediction: prediction.levels,
    "mask": lambda prediction: (prediction.levels > MASK_THRESHOLD) * np.uint8(255),
    "cutout": Prediction.cut_out,
    "overlay": Prediction.overlay,
    "depth": lambda prediction: quantise(prediction.depth()),
}
NEED_THE_PHOTO = {"cutout", "overlay"}
