"""A video's maps without flicker: each is mixed with the one before, moved as the picture moved."""

import numpy as np
from numpy.typing import NDArray

from fastsod.data.decoding import opencv
from fastsod.data.shrinking import resize
from fastsod.runtime.step import Floats

SIDE = 192  # of the grey copies that motion is found between
MEMORY = 0.8  # the earlier map's share, where the moved picture matches
MISMATCH = 8  # grey levels, at which that share has fallen to a third
SCENE_CUT = 6  # the mean mismatch from which nothing is kept
WINDOW = 7


class Steadier:
    """Call it on each frame in turn. What is newly uncovered or changed keeps its own map."""

    def __init__(self) -> None:
        self._cv2 = opencv()
        self._flow = self._cv2.DISOpticalFlow.create(self._cv2.DISOPTICAL_FLOW_PRESET_FAST)
        self._flow.setFinestScale(1)
        self._last: tuple[Floats, NDArray[np.uint8]] | None = None

    def _moved(self, values: Floats, flow: Floats) -> Floats:
        cv2, (height, width) = self._cv2, values.shape
        steps = cv2.resize(flow, (width, height)) * (np.array([width, height], np.float32) / SIDE)
        places = steps + np.moveaxis(np.indices(values.shape, np.float32)[::-1], 0, 2)
        moved: Floats = cv2.remap(values, places, None, cv2.INTER_CUBIC, None, cv2.BORDER_REPLICATE)
        return moved

    def __call__(self, saliency: Floats, picture: NDArray[np.uint8]) -> Floats:
        cv2 = self._cv2
        grey = cv2.cvtColor(resize(picture, SIDE, "area"), cv2.COLOR_RGB2GRAY)
        if self._last is not None:
            earlier_map, earlier_grey = self._last
            flow = self._flow.calc(grey, earlier_grey, None)
            mismatch = np.abs(self._moved(earlier_grey.astype(np.float32), flow) - grey)
            if mismatch.mean() < SCENE_CUT:
                near = cv2.resize(cv2.blur(mismatch, (WINDOW, WINDOW)), saliency.shape[::-1])
                share = MEMORY * np.exp(-np.square(near / MISMATCH))
                saliency = saliency + share * (self._moved(earlier_map, flow).clip(0, 1) - saliency)
        self._last = saliency, grey
        return saliency
