import re

import numpy as np
import onnx
import pytest
import torch
from onnxruntime import InferenceSession
from PIL import Image

import fastsod
from benchmarks.twins import calibrate
from fastsod.data import images
from fastsod.inference import export
from fastsod.models import save_model


def test_the_file_alone_predicts_any_batch_and_size(command, scenes, tmp_path):
    model = fastsod.create_model("wgi", "lcnet_035", False, image_size=64)
    for parameter in model.attention.parameters():
        parameter.data *= 5  # or the untrained map would be flat
    calibrate(model)
    save_model(model, tmp_path / "model.safetensors")
    command("export", "--weights", tmp_path, "--out", out := tmp_path / "a.onnx")
    assert {node.domain for node in onnx.load(out).graph.node} == {""}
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
    assert int8_s == pytest.approx(s, abs=0.05)
    assert "QuantizeLinear" in {node.op_type for node in onnx.load(tmp_path / "a.onnx").graph.node}


@pytest.mark.parametrize("resampling", images.RESAMPLING)
@pytest.mark.parametrize("count", [7, 64, 96, 97, 1000])
def test_the_graph_resizes_as_pillow_does(resampling, count):
    values = torch.rand(count, count)
    matrix = export._squeezing(count, 64, resampling)
    np.testing.assert_allclose(
        matrix @ values @ matrix.T, images.resize(values.numpy(), 64, resampling), atol=1e-5
    )
