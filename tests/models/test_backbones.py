"""Today's backbones in both networks, and where their weights may come from."""

import json

import pytest
import timm
import torch
from safetensors.torch import load_file, save_file

import fastsod
from fastsod.models import load_model, save_model

FAMILIES = [
    "pvt_v2_b0",
    "swin_tiny_patch4_window7_224",
    "convnext_atto",
    "hiera_tiny_224",
    "vit_tiny_patch16_224",
]


@pytest.mark.parametrize("name", ["dmsf-lite", "wgi-lite"])
@pytest.mark.parametrize("backbone", FAMILIES)
def test_a_family_learns_and_opens_again(name, backbone, tmp_path):
    model = fastsod.create_model(name, backbone, pretrained_backbone=False, image_size=96)
    inputs = [torch.rand(shape) for shape in model.input_shapes(2)]
    sum(head.square().mean() for maps in model(*inputs) for head in maps).backward()
    assert [key for key, item in model.named_parameters() if item.grad is None] == []
    save_model(model.eval(), tmp_path / "a.safetensors")
    with torch.no_grad():
        torch.testing.assert_close(load_model(tmp_path / "a.safetensors")(*inputs), model(*inputs))


@pytest.mark.parametrize("source", ["a.pth", "model.safetensors", "folder"])
def test_backbone_weights_come_from_a_file_or_a_folder(source, tmp_path):
    theirs = timm.create_model("test_resnet")
    torch.save(theirs.state_dict(), tmp_path / "a.pth")
    save_file(theirs.state_dict(), tmp_path / "model.safetensors")
    config = {"architecture": "test_resnet", "pretrained_cfg": theirs.pretrained_cfg}
    (tmp_path / "config.json").write_text(json.dumps(config))
    if source == "folder":
        model = fastsod.create_model("dmsf-lite", f"local-dir:{tmp_path}")
    else:
        model = fastsod.create_model("dmsf-lite", "test_resnet", backbone_weights=tmp_path / source)
    assert model.config.backbone == "test_resnet"
    for key, item in model.encoder.backbone.named_parameters():
        assert torch.equal(item, theirs.get_parameter(key))


def test_another_networks_file_is_refused(tmp_path):
    torch.save({"other.weight": torch.zeros(3)}, tmp_path / "a.pth")
    with pytest.raises(fastsod.InputError, match=r"a\.pth"):
        fastsod.create_model("dmsf-lite", "test_resnet", backbone_weights=tmp_path / "a.pth")


def test_an_rgbd_model_starts_from_an_rgb_models_encoder():
    donor, model = (
        load_model("bundled"),
        fastsod.create_model("wgi-lite", backbone_weights="bundled"),
    )
    for encoder in model.encoders():
        assert all(map(torch.equal, encoder.parameters(), donor.encoder.parameters()))
    assert model.provenance.terms == donor.provenance.terms


def test_a_file_may_leave_the_publishers_weights_to_be_downloaded(tmp_path, monkeypatch):
    backbone, source = "test_vit.r160_in1k", tmp_path / "published.safetensors"
    save_file(timm.create_model(backbone).state_dict(), source)
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_: str(source))
    model = fastsod.create_model("dmsf-lite", backbone, image_size=96, backbone_weights=source)
    torch.nn.init.normal_(model.encoder.body.blocks[5].mlp.fc1.weight)
    save_model(model, path := tmp_path / "ours.safetensors", only_trained=True)
    assert [key for key in load_file(path) if ".body." in key] == [
        "encoder.body.blocks.5.mlp.fc1.weight"
    ]
    torch.testing.assert_close(load_model(path).state_dict(), model.state_dict(), rtol=0, atol=0)
    save_file(timm.create_model(backbone).state_dict(), source)
    with pytest.raises(fastsod.InputError, match="not the timm/test_vit"):
        load_model(path)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_: 1 / 0)
    with pytest.raises(fastsod.InputError, match="Without a network, copy"):
        load_model(path)
