"""The public functions that take pictures or weights, on a thumbnail, a photo and a large one.

python -m benchmarks.calls
"""

from functools import partial
from itertools import starmap
from pathlib import Path

import numpy as np
from PIL import Image

import fastsod
from benchmarks.rows import Row, argument_parser, milliseconds, report
from fastsod.metrics import DepthMetrics, DepthProtocol, SaliencyMetrics
from fastsod.models import load_model
from fastsod.support.weight_paths import SHIPPED_WEIGHTS

SIZES = ((97, 61), (813, 542), (5184, 3456))


def calls_on(photo, predictors):
    bundled = predictors["bundled"]
    saliency, depth = bundled(photo), bundled.estimate_depth(photo)
    mask, depth_scores = saliency > 0.5, DepthMetrics(DepthProtocol("scale-shift"))
    return {
        "`Predictor`": partial(bundled, photo),
        "`Predictor`, `accurate`": partial(predictors["accurate"], photo),
        "`Predictor`, `bundled-rgbd`": partial(predictors["bundled-rgbd"], photo, depth),
        "`mask`": partial(bundled.mask, photo),
        "`estimate_depth`": partial(bundled.estimate_depth, photo),
        "`cut_out`": partial(bundled.cut_out, photo),
        "`cut_out` on a blur": partial(bundled.cut_out, photo, background="blur"),
        "`SaliencyMetrics.update`": partial(SaliencyMetrics().update, saliency, mask),
        "`DepthMetrics.update`": partial(depth_scores.update, depth, 2 - depth),
    }


def rows():
    loads = {f"`load_model`, `{name}`": partial(load_model, name) for name in SHIPPED_WEIGHTS}
    yield from starmap(Row, milliseconds(loads, 3).items())
    predictors = {
        name: fastsod.Predictor(name, "cpu", "auto", "bright") for name in SHIPPED_WEIGHTS
    }
    example = Image.open(Path(__file__).parents[1] / "docs/example.jpg")
    example = example.crop((0, 0, example.width // 4, example.height))
    for size in SIZES:
        ways = calls_on(np.asarray(example.resize(size)), predictors)
        for work, ms in milliseconds(ways, 3 if size == SIZES[-1] else 9).items():
            yield Row(f"{work}, {size[0]}×{size[1]}", ms)


if __name__ == "__main__":
    report("calls", rows(), argument_parser(__doc__).parse_args().json)
