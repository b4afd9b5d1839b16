"""The second look that a cut-out takes at a small subject."""

import numpy as np
import pytest
import torch

import fastsod
from fastsod.data.photos import Photo
from fastsod.inference.close_up import WHOLE, close_up, window_around


def block(rows, columns):
    saliency = np.zeros((10, 10), np.float32)
    saliency[slice(*rows), slice(*columns)] = 1
    return saliency


@pytest.mark.parametrize(
    ("saliency", "window"),
    [
        (block((4, 6), (2, 4)), np.s_[34:66, 34:86]),
        (block((0, 2), (8, 10)), np.s_[0:26, 154:200]),
        (block((1, 9), (1, 9)), None),
        (block((0, 0), (0, 0)), None),
    ],
    ids=["inside", "in a corner", "large", "absent"],
)
def test_the_window_has_a_margin_and_stays_in_the_photo(saliency, window):
    assert window_around(saliency, (100, 200)) == window


@pytest.mark.parametrize(
    ("closer", "is_taken"),
    [
        (block((2, 8), (2, 8)), True),
        (block((0, 8), (2, 10)), True),
        (block((2, 10), (2, 8)), False),
        (block((2, 8), (0, 8)), False),
        (block((0, 0), (0, 0)), False),
    ],
    ids=["inside", "at the photo's edges", "cut below", "cut on the left", "lost"],
)
def test_the_first_map_stands_if_the_window_would_cut_or_lose_the_subject(closer, is_taken):
    first = block((0, 2), (8, 10))
    window, chosen = close_up(Photo(np.zeros((100, 200, 3), np.uint8)), first, lambda _: closer)
    assert chosen is (closer if is_taken else first)
    assert (window != WHOLE) == is_taken


class Bright(torch.nn.Module):
    def forward(self, image):
        return 40 * (image[:, :1] - 0.5)


@pytest.mark.parametrize("has_alpha", [False, True])
def test_a_cut_out_gets_back_a_part_that_was_too_thin_for_the_first_look(has_alpha):
    photo = np.zeros((960, 960, 3), np.uint8)
    photo[405:555, 405:555] = photo[385:405, 478:482] = 255  # a box with an aerial
    expected = photo[..., 0] > 0
    if has_alpha:
        photo = np.dstack([photo, np.full((960, 960), 255, np.uint8)])
        photo[0, 0, 3] = 0
    predictor = fastsod.Predictor(Bright(), image_size=64)
    assert not predictor.mask(photo)[385:398].any()
    alpha = predictor.cut_out(photo)[..., 3]
    assert (alpha[388:405, 479:481] > 127).all()
    assert np.count_nonzero((alpha > 127) != expected) < 0.02 * expected.sum()
