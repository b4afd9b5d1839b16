import pytest
import timm
import torch

import fastsod
from fastsod.models.encoders.loading import Backbone
from fastsod.models.encoders.vgg import DilatedVGG16
from tests.backends import HAS_GPU

SMALL = [
    ("dmsf-lite", None),
    ("dmsf", "resnet10t"),
    ("wgi", "mobilenetv3_small_050"),
    ("wgi-lite", None),
    ("dmra", "resnet10t"),
]


def untrained(name, backbone=None):
    return fastsod.create_model(name, backbone, pretrained_backbone=False)


def inputs_for(model, batch, height, width):
    widths = (3, 1) if model.reads_depth else (3,)
    return [torch.rand(batch, channels, height, width) for channels in widths]


@pytest.mark.parametrize(
    ("name", "count"),
    [("dmsf", 36_753_980), ("wgi-late", 60_608_732), ("wgi", 61_642_076), ("dmra", 59_654_172)],
)
def test_parameter_counts(name, count):
    assert sum(parameter.numel() for parameter in untrained(name).parameters()) == count


def test_dmsf_has_five_heads_a_branch_at_the_papers_strides():
    model = untrained("dmsf")
    for maps in model(torch.rand(1, 3, 64, 48)):
        assert [tuple(level.shape[1:]) for level in maps] == [
            (1, 64 // stride, 48 // stride) for stride in (1, 2, 4, 8, 8)
        ]
    assert [len(maps) for maps in model.eval()(torch.rand(1, 3, 64, 48))] == [1, 1]


@pytest.mark.parametrize("device", ["cpu", *["cuda"] * HAS_GPU])
@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize(("name", "backbone"), SMALL)
def test_every_parameter_gets_a_gradient_at_an_odd_size(name, backbone, precision, device):
    model = untrained(name, backbone).to(device)
    with torch.autocast(device, torch.bfloat16, enabled=precision == torch.bfloat16):
        outputs = model(*(tensor.to(device) for tensor in inputs_for(model, 2, 37, 45)))
    sum(level.float().square().mean() for maps in outputs for level in maps).backward()
    for parameter_name, parameter in model.named_parameters():
        assert parameter.grad is not None, parameter_name
        assert parameter.grad.isfinite().all(), parameter_name


@pytest.mark.parametrize(("name", "backbone"), SMALL)
def test_images_in_a_batch_do_not_mix(name, backbone):
    model = untrained(name, backbone).double()
    inputs = [tensor.double() for tensor in inputs_for(model, 3, 32, 32)]
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1  # Real statistics, so that the outputs depend visibly on the inputs.
    with torch.no_grad():
        model(*inputs)
        together = model.eval()(*inputs).saliency[0]
        alone = model(*(tensor[1:2] for tensor in inputs)).saliency[0]
    torch.testing.assert_close(together[1:2], alone, rtol=1e-8, atol=1e-13)
    assert (together[0] - together[1]).abs().max() > 1e-9


@pytest.mark.parametrize(
    ("name", "backbone", "op"),
    [("dmsf-lite", None, "nonlocal_attention"), ("wgi", "resnet10t", "wgi_fusion")],
)
def test_networks_run_the_kernels(name, backbone, op):
    model = untrained(name, backbone)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        model(*inputs_for(model, 2, 64, 64)).saliency[0].sum().backward()
    assert {f"fastsod::{op}", f"fastsod::{op}_backward"} <= {
        event.name for event in profile.events()
    }


def test_vgg_takes_its_weights_and_its_features_from_timms(monkeypatch):
    vgg = timm.create_model("vgg16").eval()
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained: vgg)
    encoder, image = DilatedVGG16(Backbone("vgg16"), pretrained=True), torch.rand(1, 3, 16, 16)
    torch.testing.assert_close(encoder(image)[0], vgg.features[:3](image))  # before the ReLU
    assert torch.equal(encoder.blocks[4][4].weight, vgg.features[28].weight)
    assert encoder.fc6.weight[5, 7, 1, 2] == vgg.pre_logits.fc1.weight[20, 7, 3, 6]
    assert encoder.fc7.weight[5, 7] == vgg.pre_logits.fc2.weight[20, 28]


@pytest.mark.parametrize(
    ("name", "backbone", "message"),
    [
        ("unet", None, "unknown model 'unet'; choose from .*dmsf-lite"),
        ("dmsf", "resnet17", "timm has no backbone 'resnet17'"),
        ("wgi", "local-dir:nowhere", "cannot load the backbone local-dir:nowhere"),
    ],
)
def test_a_bad_name_is_explained(name, backbone, message):
    with pytest.raises(fastsod.InputError, match=message):
        untrained(name, backbone)
