import hashlib
import json

import pytest
import safetensors.torch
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
        (safetensors.torch.save({"x": torch.zeros(1)}), "not a fastsod weight file"),
        (
            safetensors.torch.save({"x": torch.zeros(1)}, {"fastsod": json.dumps({"format": 3})}),
            "upgrade",
        ),
    ],
    ids=["missing", "empty", "foreign", "newer"],
)
def test_unusable_files_are_explained(tmp_path, content, message):
    if content is not None:
        (tmp_path / "model.safetensors").write_bytes(content)
    with pytest.raises(fastsod.InputError, match=message):
        load_model(tmp_path)
