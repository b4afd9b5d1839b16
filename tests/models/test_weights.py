import hashlib
import json

import pytest
import safetensors.torch
import timm
import torch

import fastsod
from fastsod.models import load_model, save_model

FORMAT_1_LAYOUTS = {
    "dmsf-lite": "04dcc696b4c0a1c6",
    "dmsf": "430a2dccb39b0c02",
    "wgi": "279895fe3dff7e10",
    "dmra": "ac7827bcde5d6181",
}


@pytest.fixture
def model():
    return fastsod.create_model("dmsf-lite", "lcnet_035", False, image_size=96).eval()


def test_one_file_restores_the_whole_model(model, tmp_path):
    save_model(model, tmp_path / "model.safetensors")
    loaded, image = load_model(tmp_path), torch.rand(1, 3, 64, 64)
    assert loaded.config == model.config
    assert torch.equal(loaded(image).saliency[0], model(image).saliency[0])


@pytest.mark.parametrize(("name", "digest"), FORMAT_1_LAYOUTS.items())
def test_format_1_keeps_its_tensors(name, digest):
    """Stored weights must open for ever: changing a name or a shape needs a migration."""
    tensors = fastsod.create_model(name, pretrained_backbone=False).state_dict()
    layout = json.dumps({key: list(value.shape) for key, value in tensors.items()}, sort_keys=True)
    assert hashlib.sha256(layout.encode()).hexdigest()[:16] == digest


def test_a_failed_save_leaves_the_earlier_file(model, tmp_path, monkeypatch):
    path = tmp_path / "model.safetensors"
    path.write_bytes(b"earlier")

    def disk_full(descriptor):
        raise OSError("No space left on device")

    monkeypatch.setattr("os.fsync", disk_full)
    with pytest.raises(OSError, match="No space"):
        save_model(model, path)
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == {path.name: b"earlier"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "there are no weights at"),
        (b"", "not a fastsod weight file"),
        (safetensors.torch.save({"x": torch.zeros(9)})[:-4], "cut short"),
        (safetensors.torch.save({"x": torch.zeros(1)}), "not a fastsod weight file"),
        (
            safetensors.torch.save({"x": torch.zeros(1)}, {"fastsod": json.dumps({"format": 99})}),
            "upgrade",
        ),
    ],
    ids=["missing", "empty", "cut", "foreign", "newer"],
)
def test_unusable_files_are_explained(tmp_path, content, message):
    if content is not None:
        (tmp_path / "model.safetensors").write_bytes(content)
    with pytest.raises(fastsod.InputError, match=message):
        load_model(tmp_path)


def rewritten(model, path, change_tensors=None, **settings):
    save_model(model, path)
    with safetensors.safe_open(path, "pt") as file:
        header, tensors = json.loads(file.metadata()["fastsod"]), safetensors.torch.load_file(path)
    header["model"] |= settings
    tensors = {name: tensor.clone() for name, tensor in tensors.items()} | (change_tensors or {})
    safetensors.torch.save_file(tensors, path, {"fastsod": json.dumps(header)})
    return path


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"image_size": 100_000}, "image_size must be a whole number from 64 to 2048, not 100000"),
        ({"image_size": 0}, "image_size must be"),
        ({"image_size": "224"}, "image_size must be .* not '224'"),
        ({"encoder_size": 10**9}, "encoder_size must be"),
        ({"context_width": 60_000}, "do not fit its header: depth_context"),
        ({"decoder_widths": [16, 24, 32, 64, 97]}, "do not fit its header: depth_decoder"),
        ({"non_local": False}, "do not fit its header"),
        ({"backbone": "hf-hub:someone/something"}, "timm has no backbone"),
    ],
    ids=str,
)
def test_a_bad_header_is_refused_by_cause(model, tmp_path, settings, message):
    with pytest.raises(fastsod.InputError, match=message):
        load_model(rewritten(model, tmp_path / "a.safetensors", **settings))


@pytest.mark.parametrize(
    ("value", "message"), [(torch.nan, "NaN"), (torch.inf, "infinity"), (-1, "negative")]
)
def test_weights_that_would_give_nan_are_refused(model, tmp_path, value, message):
    spoilt = {"non_local.norm.running_var": torch.full((32,), float(value))}
    with pytest.raises(fastsod.InputError, match=f"{message}.* non_local.norm.running_var"):
        load_model(rewritten(model, tmp_path / "a.safetensors", spoilt))


def test_a_healthy_foreign_file_is_not_called_damaged(model, tmp_path):
    torch.save(model.state_dict(), tmp_path / "a.pth")
    safetensors.torch.save_file({"x": torch.zeros(1)}, tmp_path / "a.safetensors")
    for path in tmp_path.iterdir():
        with pytest.raises(fastsod.InputError, match="not a fastsod weight file") as caught:
            load_model(path)
        assert "damaged" not in str(caught.value).removeprefix(str(path))


def test_a_strided_pointwise_layer_still_computes_what_timm_does():
    encoder = fastsod.create_model("dmsf-lite", "repvgg_a0", False).encoder.eval()
    stock = timm.create_model("repvgg_a0", features_only=True).eval()
    stock.load_state_dict(encoder.body.state_dict())
    image = torch.rand(1, 3, 67, 64)
    torch.testing.assert_close(encoder(image), stock(image))
