"""A network with its preprocessing as one ONNX file of standard operators."""

import json
import tempfile
import warnings
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fastsod.data import LabelOptions
from fastsod.data.demo import draw_scene
from fastsod.inference.device_resizing import resizing_matrix
from fastsod.inference.predictor import Predictor
from fastsod.models import Network
from fastsod.models.own import Source
from fastsod.native.backend import use_backend
from fastsod.support.errors import FastsodError, InputError
from fastsod.support.files import write_atomically
from fastsod.support.progress import quiet_loggers

OPSET = 18
LARGEST_DIFFERENCE = 1e-3  # in saliency, from the same pixels


class Deployed(nn.Module):
    """From uint8 (B, H, W, 3) photos, and perhaps (B, H, W) depth, to (B, H, W) saliency."""

    def __init__(self, model: Network) -> None:
        super().__init__()
        self.model = model

    def forward(self, image: Tensor, depth: Tensor | None = None) -> Tensor:
        _, height, width, _ = image.shape
        square = (self.model.config.image_size, self.model.resampling)
        down, across = resizing_matrix(height, *square), resizing_matrix(width, *square).T
        inputs = [(down @ (image.float().permute(0, 3, 1, 2) @ across)).round() / 255]
        if depth is not None:
            inputs.append(down @ (depth[:, None] @ across))
        saliency = self.model(*inputs).saliency[0].sigmoid()
        return F.interpolate(saliency, (height, width), mode="bilinear")[:, 0]


def _scenes(model: Network, count: int, height: int, width: int) -> dict[str, Tensor]:
    random = np.random.default_rng(0)
    scenes = [
        [np.array(part.resize((width, height))) for part in draw_scene(random)]
        for _ in range(count)
    ]
    photos, depths, _ = (torch.from_numpy(np.stack(parts)) for parts in zip(*scenes, strict=True))
    return {"image": photos} | ({"depth": depths / 255} if model.reads_depth else {})


def _trace(deployed: Deployed, path: Path) -> None:
    example = _scenes(deployed.model, 2, 90, 130)
    axes = {axis: torch.export.Dim(name) for axis, name in enumerate(("batch", "height", "width"))}
    with (
        use_backend("reference"),
        torch.no_grad(),
        quiet_loggers("torch.onnx", "onnxscript", "onnx_ir"),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")  # They concern the exporter's own code.
        torch.onnx.export(
            deployed,
            tuple(example.values()),
            path,
            input_names=list(example),
            output_names=["saliency"],
            dynamic_shapes=[axes] * len(example),
            opset_version=OPSET,
            external_data=False,
            verbose=False,
        )


def _parts(graph: Any) -> Iterator[Any]:
    """An ONNX graph with its nodes and values, and those of its loops and branches."""
    yield from (graph, *graph.node)
    yield from (*graph.input, *graph.output, *graph.value_info, *graph.initializer)
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _parts(attribute.g)


def _finish(path: Path, model: Network) -> None:
    """Make a traced or quantised file fit to hand on."""
    import onnx

    proto = onnx.load(path)
    graph = proto.graph
    # The exporter notes each node's source file, with its path on this machine.
    for item in (proto, *_parts(graph)):
        item.ClearField("metadata_props")
        item.ClearField("doc_string")
    # TensorRT lets nothing but a cast read a uint8 input, not even Shape.
    cast = next(node for node in graph.node if node.op_type == "Cast" and "image" in node.input)
    others = [node for node in graph.node if node is not cast]
    for node in others:
        node.input[:] = [cast.output[0] if name == "image" else name for name in node.input]
    graph.ClearField("node")
    graph.node.extend([cast, *others])
    record = json.dumps(model.provenance.as_json())
    terms = "\n".join(model.provenance.terms) or "The weights state no terms."
    onnx.helper.set_model_props(proto, {"terms": terms, "provenance": record})
    onnx.save(proto, path)


def _difference(deployed: Deployed, path: Path) -> float:
    """On other sizes than were traced."""
    from fastsod.export.quantising import open_session

    session, gaps = open_session(path), []
    side = deployed.model.config.image_size
    # At these ratios no pixel is a tie to round, which the two could settle differently.
    for shape in ((1, side, side), (3, side, 2 * side)):
        inputs = _scenes(deployed.model, shape[0], side, side)
        inputs = {
            name: item.repeat_interleave(shape[2] // side, dim=2) for name, item in inputs.items()
        }
        (actual,) = session.run(None, {name: item.numpy() for name, item in inputs.items()})
        with torch.no_grad():
            gaps.append(np.abs(actual - deployed(**inputs).numpy()).max())
    return float(np.max(gaps))


def export(
    weights: Path | None,
    out: Path,
    calibration: Path | None = None,
    val: Path | None = None,
    options: LabelOptions = LabelOptions(),  # noqa: B008
    report: Callable[[str], None] = print,
    model: Source | None = None,
) -> None:
    """Write `out` once ONNX Runtime agrees with the network; in int8, given calibration photos."""
    if not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise FastsodError('exporting needs more packages: run pip install ".[export]" in fastsod')
    if out.exists() or out.suffix != ".onnx":
        raise InputError(f"--out must name a new .onnx file, not {out}")
    if val and not calibration:
        raise InputError("--val measures what int8 costs, so it needs --int8")
    from fastsod.export import quantising

    predictor = Predictor(weights, "cpu", "fp32", model=model)
    predictor.check_trained("saliency")
    samples = [
        quantising.samples_at(path, predictor.model.reads_depth, options)
        for path in (calibration, val or calibration)
        if path
    ]
    if val and samples[1][0].mask is None:
        raise InputError(f"--val {val} has no masks to score against")
    deployed = Deployed(predictor.model).eval()
    with tempfile.TemporaryDirectory() as folder:
        _trace(deployed, result := Path(folder, "fp32.onnx"))
        _finish(result, predictor.model)
        if not (difference := _difference(deployed, result)) <= LARGEST_DIFFERENCE:
            raise FastsodError(f"ONNX Runtime differs from the network by {difference:.2g}")
        report(f"ONNX Runtime is within {difference:.1e} of the network.")
        if samples:
            quantising.quantise(result, small := Path(folder, "int8.onnx"), samples[0])
            _finish(small, predictor.model)
            for name, path in (("fp32", result), ("int8", small)):
                report(f"{name}: {quantising.measure(path, samples[1])}")
            result = small
        out.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(out, result.read_bytes())
    report(f"Wrote {out}")
