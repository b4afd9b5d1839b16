import json
import re
from pathlib import Path
from tempfile import gettempdir

import numpy as np
import onnx
import pytest
import torch
from onnxruntime import InferenceSession
from PIL import Image

import fastsod
from benchmarks.twins import calibrate
from fastsod.data import shrinking
from fastsod.data.provenance import Provenance
from fastsod.inference.device_resizing import resizing_matrix
from fastsod.models import load_model, save_model


def assert_fit_to_hand_on(path, provenance):
    content, proto = path.read_bytes(), onnx.load(path)
    for local in (Path(fastsod.__file__).parent, Path(torch.__file__).parent, gettempdir()):
        assert f"{local}/".encode() not in content
    assert [node.op_type for node in proto.graph.node if "image" in node.input] == ["Cast"]
    metadata = {item.key: item.value for item in proto.metadata_props}
    assert all(terms in metadata["terms"] for terms in provenance.terms)
    assert Provenance.from_json(json.loads(metadata["provenance"])) == provenance
    onnx.checker.check_model(proto)


def test_the_file_alone_predicts_any_batch_and_size(command, scenes, tmp_path):
    model = fastsod.create_model("wgi", "lcnet_035", False, image_size=64)
    for parameter in model.attention.parameters():
        parameter.data *= 5  # or the untrained map would be flat
    calibrate(model)
    model.provenance = load_model("bundled").provenance
    save_model(model, tmp_path / "model.safetensors")
    command("export", "--weights", tmp_path, "--out", out := tmp_path / "a.onnx")
    assert {node.domain for node in onnx.load(out).graph.node} == {""}
    assert_fit_to_hand_on(out, model.provenance)
    photos, depths = (
        np.stack(
            [Image.open(scenes / f"both/{kind}/000{n}.png").resize((151, 97)) for n in range(3)]
        )
        for kind in ("images", "depth")
    )
    (actual,) = InferenceSession(out).run(
        None, {"image": photos, "depth": np.float32(depths / 255)}
    )
    predictor = fastsod.Predictor(tmp_path, "cpu", "fp32", "bright")
    expected = np.stack([predictor(*pair) for pair in zip(photos, depths, strict=True)])
    assert np.abs(actual - expected).mean() < expected.std() / 50
    command("export", "--weights", tmp_path, "--out", out, fails="must name a new")


def test_int8_is_smaller_and_reports_its_cost(command, scenes, rgb_run, tmp_path):
    output = command(
        "export", "--weights", rgb_run, "--int8", scenes / "both", "--out", tmp_path / "a.onnx"
    )
    (large, s), (small, int8_s) = np.float64(re.findall(r"([\d.]+) MB.* S ([\d.]+)", output))
    assert small < large
    assert_fit_to_hand_on(tmp_path / "a.onnx", load_model(rgb_run).provenance)
    assert int8_s == pytest.approx(s, abs=0.05)
    assert "QuantizeLinear" in {node.op_type for node in onnx.load(tmp_path / "a.onnx").graph.node}


@pytest.mark.parametrize("resampling", shrinking.RESAMPLING)
@pytest.mark.parametrize("count", [7, 64, 96, 97, 1000])
def test_the_graph_resizes_as_pillow_does(resampling, count):
    values = torch.rand(count, count)
    matrix = resizing_matrix(count, 64, resampling)
    np.testing.assert_allclose(
        matrix @ values @ matrix.T, shrinking.resize(values.numpy(), 64, resampling), atol=1e-5
    )
