"""An exported network in int8, calibrated on photos, with what that gains and costs."""

import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median

import onnx
from onnxruntime import InferenceSession, SessionOptions, quantization

from fastsod.data import LabelOptions
from fastsod.data.dataset import Sample, open_dataset
from fastsod.data.layout import locate
from fastsod.data.listing import evenly_spaced
from fastsod.data.photos import read_srgb
from fastsod.metrics import SaliencyMetrics
from fastsod.metrics.inputs import resize_bilinear
from fastsod.support.aliases import Record
from fastsod.support.errors import InputError, raise_problems
from fastsod.support.host import usable_cores
from fastsod.support.progress import progress, quiet_loggers

CALIBRATION_PHOTOS = 64
# Thinner layers, depthwise ones among them, gain little speed and lose much accuracy.
FEWEST_CHANNELS = 32


def open_session(path: Path) -> InferenceSession:
    options = SessionOptions()
    options.intra_op_num_threads = usable_cores()
    return InferenceSession(path, options, providers=["CPUExecutionProvider"])


def samples_at(path: Path, reads_depth: bool, options: LabelOptions) -> list[Sample]:
    layout, problems = locate(path, "image"), list[str]()
    if reads_depth and "depth" not in layout.folders:
        raise InputError(f"these weights need depth maps, but {path} has none")
    samples = open_dataset(layout, options, problems, reads_depth).samples
    raise_problems(problems)
    return samples


def _feed(sample: Sample) -> Record:
    photo = read_srgb(sample.image)
    feed: Record = {"image": photo[None]}
    if (depth := sample.read_depth()) is not None:
        nearness = resize_bilinear(depth.nearness, (photo.shape[0], photo.shape[1]))
        feed["depth"] = nearness[None].astype("float32")
    return feed


class _Calibration(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, samples: Sequence[Sample]) -> None:
        chosen = evenly_spaced(samples, CALIBRATION_PHOTOS)
        self.feeds = progress(map(_feed, chosen), "Calibrating", len(chosen))

    def get_next(self) -> Record | None:
        return next(self.feeds, None)


def quantise(source: Path, target: Path, samples: Sequence[Sample]) -> None:
    graph = onnx.load(source).graph
    shapes = {tensor.name: tensor.dims for tensor in graph.initializer}
    wide = [
        node.name
        for node in graph.node
        if node.op_type == "Conv" and min(shapes.get(node.input[1], [0])[:2]) >= FEWEST_CHANNELS
    ]
    with quiet_loggers(""):  # It advises a step that is done.
        quantization.quantize_static(
            source,
            target,
            _Calibration(samples),
            op_types_to_quantize=["Conv", "Relu", "MaxPool"],
            nodes_to_exclude=[
                node.name for node in graph.node if node.op_type == "Conv" and node.name not in wide
            ],
            per_channel=True,
            reduce_range=True,  # or products would saturate on processors without VNNI
            activation_type=quantization.QuantType.QUInt8,
        )


def measure(path: Path, samples: Sequence[Sample]) -> str:
    session = open_session(path)
    metrics, seconds = SaliencyMetrics(scores="s"), []
    samples = samples if samples[0].mask else samples[:CALIBRATION_PHOTOS]
    for sample in progress(samples, "Measuring", len(samples)):
        feed, start = _feed(sample), time.perf_counter()
        (saliency,) = session.run(None, feed)
        seconds.append(time.perf_counter() - start)
        if mask := sample.read_mask():
            metrics.update(saliency[0].clip(0, 1), mask.salient)
    s = f"S {metrics.compute()['s']:.4f}" if samples[0].mask else "S unknown without masks"
    size = path.stat().st_size / 1e6
    return f"{size:.1f} MB, {1000 * median(seconds):.1f} ms an image, {s}, on {len(samples)} images"
