"""Each paper's network twice, with the same weights: fastsod's and the literal one."""

import torch

import fastsod
from benchmarks.literal_dmra import LiteralDMRA
from benchmarks.literal_dmsf import LiteralDMSF
from fastsod.models.dmra_import import released_names


def literal_names(model):
    """The literal network's name for each of `model`'s tensors."""
    if not model.reads_depth:
        return {name: name for name in model.state_dict()}
    parts = {"RGB": "rgb", "depth": "depth", "clstm": "fusion"}
    layers = {ours: f"{parts[file]}.{theirs}." for ours, file, theirs in released_names(model)}
    for level in range(5):
        for index, part in enumerate(("conv", "gate", "mix")):
            layers[f"levels.{level}.wgi.{part}"] = f"wgi.{level}.{index}."
    layers["standardise"] = ""
    split = (name.rpartition(".") for name in model.state_dict())
    return {f"{layer}.{kind}": layers[layer] + kind for layer, _, kind in split}


def calibrate(model):
    """Give BatchNorm real statistics, or an untrained network's maps would fade to nothing."""
    norms = [layer for layer in model.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
    for layer in norms:
        layer.momentum = 1
    with torch.no_grad():
        model(*random_inputs(model, 2, 128))
    for layer in norms:
        layer.momentum = 0.1


def twins(name):
    model = fastsod.create_model(name, pretrained_backbone=False)
    literal = LiteralDMRA(with_wgi=name == "wgi") if model.reads_depth else LiteralDMSF()
    for parameter in model.attention.parameters() if model.reads_depth else ():
        # DMRA's own start gives a nearly flat map, which would hide errors.
        if parameter.ndim == 4:
            torch.nn.init.kaiming_normal_(parameter)
    calibrate(model)
    state = model.state_dict()
    literal.load_state_dict({theirs: state[ours] for ours, theirs in literal_names(model).items()})
    return model, literal


def random_inputs(model, batch, side):
    return [torch.rand(batch, width, side, side) for width in (3, 1)[: 1 + model.reads_depth]]
