"""`Predictor`, from a 640×480 array to its map, beside other runtimes on the bare network.

pip install openvino ".[export]"
python -m benchmarks.inference [--models NAME[@SIDE]...] [--profile]
"""

import collections
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import openvino
import torch
from PIL import Image
from torch import nn

import fastsod
from benchmarks.networks import PRECISIONS
from benchmarks.rows import argument_parser, beside_the_fastest, milliseconds, report
from benchmarks.twins import twins
from benchmarks.user_networks import LinearProbe, ResNetUNet, UNet
from fastsod.data.demo import draw_scene
from fastsod.data.shrinking import resize
from fastsod.inference.batching import predict_each
from fastsod.runtime.workspace import Workspace
from fastsod.support.host import usable_cores

THREADS, BATCH = usable_cores(), 8


def calibrated(model):
    """With statistics that keep random weights' maps at a usual scale."""
    torch.optim.swa_utils.update_bn([torch.rand(2, 3, 128, 128)], model)
    return model


MODELS = {  # what makes it for an input size, that size, and the target
    "bundled": (lambda _: None, None, 1.5),
    "accurate": (lambda _: "accurate", None, 1.2),
    "bundled-rgbd": (lambda _: "bundled-rgbd", None, 1.5),
    "dmsf": (lambda _: twins("dmsf")[0], None, 1.7),
    "wgi": (lambda _: twins("wgi")[0], None, 2.5),
    "unet": (lambda _: calibrated(UNet()), 256, 1.5),
    "resnet50-unet": (lambda _: calibrated(ResNetUNet()), 256, 1.5),
    "dinov2-small": (LinearProbe, 392, 1.2),
}
UNTUNED = ["bundled@160", "bundled@416", "unet@176"]


class Logits(nn.Module):
    """Saliency alone, so that the peers can drop the other heads too."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, *inputs):
        return self.model(*inputs).saliency[0]


def exported(model, inputs, path):
    with fastsod.use_backend("reference"):
        torch.onnx.export(
            Logits(model).eval(), tuple(map(torch.tensor, inputs)), path, verbose=False
        )
    return path


def in_openvino(path, precision, hint):
    options = {
        "INFERENCE_PRECISION_HINT": precision.replace("fp", "f"),
        "INFERENCE_NUM_THREADS": THREADS,
        "PERFORMANCE_HINT": hint,
    }
    return openvino.Core().compile_model(
        path, "CPU", options | ({"NUM_STREAMS": THREADS} if hint == "THROUGHPUT" else {})
    )


def single_calls(path, inputs, precision):
    """By peer. ONNX Runtime has no bf16 convolution on x86."""
    request = in_openvino(path, precision, "LATENCY").create_infer_request()
    ways = {"OpenVINO": lambda: request.infer(inputs, share_inputs=True, share_outputs=True)[0]}
    if precision == "fp32":
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = THREADS
        session = onnxruntime.InferenceSession(path, options)
        feed = dict(zip((item.name for item in session.get_inputs()), inputs, strict=True))
        ways["ONNX Runtime"] = lambda: session.run(None, feed)[0]
    return ways


def in_streams(path, inputs, precision, count):
    queue = openvino.AsyncInferQueue(in_openvino(path, precision, "THROUGHPUT"))

    def run():
        for _ in range(count):
            queue.start_async(inputs, share_inputs=True)
        queue.wait_all()

    return run


def repeated(work, count):
    return lambda: [work() for _ in range(count)]


def print_profile(predictor):
    workspace = Workspace(predictor.engine.plan, ["saliency"], THREADS)
    for array in workspace.inputs:
        array[:] = np.random.default_rng(0).random(array.shape)
    rounds = [[t for part in workspace.stretches for t in part.time(THREADS)] for _ in range(15)]
    totals = collections.Counter()
    for (kernel, *arguments), seconds in zip(workspace.calls, np.median(rounds, 0), strict=True):
        side = f" {arguments[-1].side}×{arguments[-1].side}" if kernel == "convolve" else ""
        totals[kernel + side] += 1000 * seconds
    print("  " + ", ".join(f"{kernel} {ms:.2f}" for kernel, ms in totals.most_common()))


def row(work, times, count, target):
    return beside_the_fastest(work, {way: ms / count for way, ms in times.items()}, target)


def measure(name, folder, profiles):
    name, _, side = name.partition("@")
    make, own_side, target = MODELS[name]
    side = int(side) if side else own_side
    model = make(side)
    predictors = {
        own: fastsod.Predictor(model, "cpu", own, "bright", image_size=side) for own in PRECISIONS
    }
    facts = predictors["fp32"].facts
    scene = draw_scene(np.random.default_rng(0))[:2]
    pictures = [np.array(part.resize((640, 480), Image.BICUBIC)) for part in scene]
    pictures, label = pictures[: 1 + facts.reads_depth], f"{name}, {facts.image_size}²"
    prepared = predictors["fp32"].prepare(*pictures)
    small = [resize(prepared.image, facts.image_size, facts.resampling).transpose(2, 0, 1) / 255]
    small += [prepared.depth[None]] if facts.reads_depth else []
    inputs = [np.ascontiguousarray(item[None], np.float32) for item in small]
    batch = [item.repeat(BATCH, 0) for item in inputs]
    path = exported(predictors["fp32"].model, inputs, folder / "one.onnx")
    is_light = name.startswith("bundled")
    batched = is_light and exported(predictors["fp32"].model, batch, folder / "batch.onnx")

    for precision, predictor in predictors.items():
        peers = single_calls(path, inputs, precision)
        ours = predictor.engine([prepared], ["saliency"], THREADS)[0]["saliency"]
        theirs = 1 / (1 + np.exp(-peers["OpenVINO"]()[0, 0]))
        exact = theirs if precision == "fp32" else exact  # noqa: F821
        allowed = max(4 * np.linalg.norm(theirs - exact), 1e-3 * np.linalg.norm(exact))
        assert np.linalg.norm(ours - exact) <= allowed, "the results differ, so timing is pointless"
        count = 30 if is_light else 1
        ways = {"ours": lambda predictor=predictor: predictor(*pictures), **peers}
        times = milliseconds({way: repeated(work, count) for way, work in ways.items()}, 9)
        yield row(f"{label}, {precision}, one photo", times, count, target)
        if profiles:
            print_profile(predictor)

        count = 16 * BATCH if is_light else BATCH
        ways = {
            "ours": lambda predictor=predictor, count=count: collections.deque(
                predict_each(
                    predictor,
                    [pictures] * count,
                    lambda own: predictor.prepare(*own),
                    lambda _, prediction: prediction.saliency(),
                    count=count,
                ),
                maxlen=0,
            ),
            "OpenVINO, streams": in_streams(path, inputs, precision, count),
        }
        for peer, work in single_calls(batched, batch, precision).items() if batched else ():
            ways[f"{peer}, batch {BATCH}"] = repeated(work, count // BATCH)
        times = milliseconds(ways, 5 if is_light else 2)
        yield row(f"{label}, {precision}, each of many", times, count, target)


def rows(names, profiles):
    torch.manual_seed(0)
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            yield from measure(name, Path(folder), profiles)


if __name__ == "__main__":
    parser = argument_parser(__doc__)
    parser.add_argument("--models", nargs="+", default=[*MODELS, *UNTUNED], help=", ".join(MODELS))
    parser.add_argument("--profile", action="store_true", help="Print each kernel's ms too.")
    options = parser.parse_args()
    report("inference", rows(options.models, options.profile), options.json)
