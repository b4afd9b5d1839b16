"""`optimize` on other people's networks."""

import pytest
import timm
import torch
from torch import nn

import fastsod
from fastsod.graph import freeze
from tests.graph.comparing import assert_same

FAMILIES = [
    *("resnet18", "res2net50_26w_4s", "regnety_002", "densenet121", "dla46_c", "repvgg_a0"),
    *("mobilenetv3_small_050", "tf_efficientnet_b0", "ghostnet_050", "hrnet_w18_small"),
    *("convnext_atto", "test_nfnet", "pvt_v2_b0", "mobilevit_xxs"),
]


def smoothed(model):
    """Without corners. One value that rounds across a ReLU's would outweigh all other errors."""
    for module in list(model.modules()):
        for name, child in module.named_children():
            if isinstance(child, nn.ReLU | nn.Hardswish):
                setattr(module, name, nn.SiLU(child.inplace))
            elif isinstance(child, nn.MaxPool2d):
                setattr(module, name, nn.AvgPool2d(child.kernel_size, child.stride, child.padding))
            elif isinstance(child, nn.BatchNorm2d):  # Some start at 0, which would hide a branch.
                nn.init.uniform_(child.weight, 0.5, 1)
    return model


@pytest.mark.parametrize("name", FAMILIES)
def test_a_timm_family_matches_and_gets_kernels(name):
    model, images = timm.create_model(name, num_classes=5), torch.rand(3, 3, 64, 96)
    steps = [step for step in fastsod.explain(model, images) if step.op in ("conv", "depthwise")]
    reasons = [step.reason for step in steps if "so few rows" not in str(step.reason)]
    assert reasons.count(None) > len(reasons) / 2
    with torch.no_grad():
        assert_same(model.eval(), images, prepare=freeze)
    assert_same(smoothed(model).train(), images)


def test_a_timm_encoder_is_one_graph():
    encoder, images = timm.create_model("resnet18", features_only=True), torch.rand(2, 3, 64, 64)
    stock = [
        step[:2]
        for step in fastsod.explain(encoder, images)
        if step.reason and step.op != "contiguous"
    ]
    assert stock == [("conv1", "conv")]
