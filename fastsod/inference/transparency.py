"""Telling an object on a clear layer from a photo that merely has clear parts."""

import numpy as np
from numpy.typing import NDArray

from fastsod.data.grey_maps import border
from fastsod.data.shrinking import resize

SIDE = 128
CLEAR_BORDER_SHARE = 0.6  # A portrait's shoulders take up one side.
# Area over the root of the coordinates' covariance determinant, which no stretch or turn changes.
# It is 12 for a rectangle and 4π for an ellipse, and less for anything with a neck or limbs.
FRAME_COMPACTNESS = 11.9
SUBJECT_SHARES = (0.03, 0.6)  # of a framed photo


def is_cut_out(alpha: NDArray[np.uint8], saliency: NDArray[np.float32]) -> bool:
    """Whether the opaque part is itself the object, whatever the network makes of it.

    It is if it floats in the clear, unless it is shaped like a frame and the network finds a
    subject inside it. `saliency` may be of another size.
    """
    opaque = resize(alpha, SIDE, "area") > 127
    if (border(alpha) < 128).mean() < CLEAR_BORDER_SHARE:
        return False
    from_left = np.maximum.accumulate(opaque, axis=1)
    from_right = np.maximum.accumulate(opaque[:, ::-1], axis=1)[:, ::-1]
    places = np.argwhere(from_left & from_right)  # without whatever was erased inside
    if len(places) < SIDE:
        return True
    is_frame = len(places) ** 2 >= FRAME_COMPACTNESS**2 * np.linalg.det(np.cov(places.T))
    share = (resize(saliency, SIDE, "bilinear")[opaque] > 0.5).mean()
    return not (is_frame and SUBJECT_SHARES[0] < share < SUBJECT_SHARES[1])
