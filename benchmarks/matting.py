"""Cut-outs' colours beside PyMatting's, on composites whose true alpha and colours are known.

python -m benchmarks.matting DATASET
"""

from functools import partial

import numpy as np
import pymatting
from PIL import Image
from scipy import ndimage

from benchmarks.rows import Row, argument_parser, beside_the_fastest, milliseconds, report
from fastsod.data import SaliencyDataset
from fastsod.runtime.matting import estimate_foreground

COUNT, GREEN = 40, (20, 200, 60)
WAYS = {
    "PyMatting": lambda photo, alpha: (
        255 * pymatting.estimate_foreground_ml(photo / 255, alpha / 255)
    ),
    "ours": lambda photo, alpha: estimate_foreground(photo, alpha, threads=2)[..., :3],
}


def composite(samples, index, size=None):
    """A photo's object, with a soft or furry edge, on a green screen or on the next photo."""
    fore = Image.open(samples[index].image).convert("RGB")
    size = size or fore.size
    back = Image.open(samples[index + 1].image).convert("RGB") if index % 2 else None
    back = np.asarray(back.resize(size)) if back else np.array(GREEN)
    mask = np.asarray(Image.open(samples[index].mask).convert("L").resize(size)) / 255
    alpha = ndimage.gaussian_filter(mask, 2 ** (index // 2 % 4))
    fur = ndimage.gaussian_filter(np.random.default_rng(index).normal(size=mask.shape), (3, 0.7))
    alpha += (index % 4 > 1) * fur / fur.std() * alpha * (1 - alpha)
    alpha, fore = np.rint(255 * alpha.clip(0, 1)).astype(np.uint8), np.asarray(fore.resize(size))
    share = alpha[..., None] / 255
    return np.rint(share * fore + (1 - share) * back).astype(np.uint8), alpha, fore


def error(estimate, alpha, truth):
    """The mean difference in levels over the partly opaque pixels, weighted by their opacity."""
    is_mixed = (alpha > 0) & (alpha < 255)
    differences = np.abs(estimate[is_mixed] - truth[is_mixed].astype(float)).mean(axis=1)
    return np.average(differences, weights=alpha[is_mixed])


def rows(dataset):
    samples = SaliencyDataset(dataset).samples
    small = [composite(samples, index) for index in range(COUNT)]
    large = composite(samples, 6, (4000, 3000))
    for work, cases in ((f"Error, {COUNT} photos", small), ("Error, 12 megapixels", [large])):
        errors = {
            name: np.mean([error(way(photo, alpha), alpha, truth) for photo, alpha, truth in cases])
            for name, way in WAYS.items()
        }
        yield Row(work, errors["ours"], "levels", "PyMatting", errors["PyMatting"], 1)
    calls = {name: partial(way, *large[:2]) for name, way in WAYS.items()}
    yield beside_the_fastest("Time, 12 megapixels", milliseconds(calls, 3), 5)


if __name__ == "__main__":
    parser = argument_parser(__doc__)
    parser.add_argument("dataset")
    options = parser.parse_args()
    report("matting", rows(options.dataset), options.json)
