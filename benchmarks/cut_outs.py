"""A model's cut-outs of a dataset: their half-clear patches, and what the second look gains.

python -m benchmarks.cut_outs DATASET [WEIGHTS]
"""

import sys

import numpy as np
from scipy import ndimage

import fastsod
from fastsod.data import SaliencyDataset
from fastsod.inference.close_up import window_around

MARGIN = 6  # pixels inside an edge, which may be soft


def overlap(alpha, mask):
    is_opaque = alpha > 127
    return (is_opaque & mask).sum() / max((is_opaque | mask).sum(), 1)


def half_clear_share(alpha):
    is_opaque = alpha > 127
    is_body = ndimage.minimum_filter(is_opaque, 2 * MARGIN + 1)
    return (alpha[is_body] < 0.95 * 255).sum() / max(is_opaque.sum(), 1)


def main(dataset, weights=None):
    predictor, samples = fastsod.Predictor(weights), SaliencyDataset(dataset).samples
    shares, rows = [], []
    for sample in samples:
        prepared = predictor.prepare(sample.image, keeps_photo=True)
        (prediction,) = predictor.predict([prepared])
        shares.append(half_clear_share(alpha := prediction.cut_out()[..., 3]))
        if window_around(prediction.small_saliency(), prepared.size) is not None:
            mask = sample.reading.mask(sample.mask, sample.image).salient
            prediction.steady(lambda saliency, _: saliency)  # A video's frame gets one look.
            rows.append((overlap(prediction.cut_out()[..., 3], mask), overlap(alpha, mask)))
    print(f"Half-clear: {np.mean(shares):.3%} of pixels, in {np.count_nonzero(shares)} photos")
    once, twice = np.transpose(rows)
    print(f"{len(rows)} of {len(samples)} photos; IoU {once.mean():.3f} to {twice.mean():.3f}")
    print(f"By over 0.05: {sum(twice > once + 0.05)} better, {sum(twice < once - 0.05)} worse")


if __name__ == "__main__":
    main(*sys.argv[1:])
