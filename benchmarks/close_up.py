"""What the second look gains a cut-out, on the photos of a dataset that get one.

python -m benchmarks.close_up DATASET [WEIGHTS]
"""

import sys

import numpy as np

import fastsod
from fastsod.data import SaliencyDataset
from fastsod.inference.close_up import window_around


def overlap(prediction, mask):
    is_opaque = prediction.cut_out()[..., 3] > 127
    return (is_opaque & mask).sum() / max((is_opaque | mask).sum(), 1)


def main(dataset, weights=None):
    predictor, samples, rows = fastsod.Predictor(weights), SaliencyDataset(dataset).samples, []
    for sample in samples:
        prepared = predictor.prepare(sample.image, keeps_photo=True)
        (prediction,) = predictor.predict([prepared])
        if window_around(prediction.small_saliency(), prepared.size) is not None:
            mask = sample.reading.mask(sample.mask, sample.image).salient
            twice = overlap(prediction, mask)
            prediction.steady(lambda saliency, _: saliency)  # A video's frame gets one look.
            rows.append((overlap(prediction, mask), twice))
    once, twice = np.transpose(rows)
    print(f"{len(rows)} of {len(samples)} photos; IoU {once.mean():.3f} to {twice.mean():.3f}")
    print(f"By over 0.05: {sum(twice > once + 0.05)} better, {sum(twice < once - 0.05)} worse")


if __name__ == "__main__":
    main(*sys.argv[1:])
