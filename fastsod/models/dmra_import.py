"""The three weight files of DMRA's release, as one fastsod network."""

import pickle
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn

from fastsod.models.families.dmra import PRESETS
from fastsod.models.network import Network
from fastsod.models.old_pickles import read_old_state_dict
from fastsod.models.presets import build_model
from fastsod.support.errors import InputError, name_some

VGG_BLOCKS = (2, 2, 4, 4, 4)
# Each file is known by a tensor that those after it lack, so its name does not matter.
TELLTALES = {"clstm": "cell0.conv.weight", "depth": "conv_fcn2.weight", "RGB": "conv1_1.weight"}
BRANCHES = {
    "branches.0": ("conv5_conv_1", "bn5_conv_1"),
    "branches.1": ("conv5_conv", "bn5_conv"),
    "branches.2": ("Atrous_conv_1", "Atrous_bn5_1"),
    "branches.3": ("Atrous_conv_2", "Atrous_bn5_2"),
    "branches.4": ("Atrous_conv_5", "Atrous_bn5_5"),
    "pooled_branch": ("Atrous_conv_pool", "Atrous_bn_pool"),
}
ATTENTION = {
    **{f"cells.{index}.conv": f"cell{index}.conv" for index in range(3)},
    "input_attention": "conv_c",
    "hidden_attention": "conv_h",
    "reduce": "conv_s1",
    "spatial_attention": "conv_s2",
    "classifier": "conv_pred",
}


def released_names(model: Network) -> Iterator[tuple[str, str, str]]:
    """Each of our layers, with the file that holds it and its name there."""
    in_order = [
        f"{kind}{block}_{layer + 1}"
        for block, length in enumerate(VGG_BLOCKS, start=1)
        for layer in range(length)
        for kind in ("conv", "bn")
    ]
    for file, encoder in (("RGB", "rgb_encoder"), ("depth", "depth_encoder")):
        layers = model.get_submodule(encoder).named_modules(prefix=encoder)
        ours = [name for name, layer in layers if isinstance(layer, nn.Conv2d | nn.BatchNorm2d)]
        yield from ((name, file, theirs) for name, theirs in zip(ours, in_order, strict=True))
    yield "weighting.depth_summary", "depth", "conv_fcn2"
    yield "weighting.scorer", "depth", "conv_c"
    for index in range(len(VGG_BLOCKS)):
        blocks = {
            "depth_residual.0": f"refine{index + 1}_1",
            "depth_residual.1": f"refine{index + 1}_2",
            "refine": f"refine{index + 1}_3",
            "reduce": f"r{index + 1}_1",
        }
        for block, theirs in blocks.items():
            for part, kind in (("conv", "conv"), ("norm", "bn"), ("activation", "relu")):
                yield f"levels.{index}.{block}.{part}", "clstm", f"{kind}_{theirs}"
    for branch, (convolution, norm) in BRANCHES.items():
        yield f"weighting.{branch}.conv", "clstm", convolution
        yield f"weighting.{branch}.norm", "clstm", norm
    yield from ((f"attention.{name}", "clstm", theirs) for name, theirs in ATTENTION.items())


def _read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        with path.open("rb") as file:
            is_zip = file.peek(2).startswith(b"PK")
            state = (
                torch.load(file, "cpu", weights_only=True) if is_zip else read_old_state_dict(file)
            )
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, ValueError, TypeError):
        state = None
    if not isinstance(state, dict) or not all(map(torch.is_tensor, state.values())):
        raise InputError(f"{path} is damaged or holds more than tensors, so it was not loaded")
    return {name: item for name, item in state.items() if not name.endswith("num_batches_tracked")}


def _read_release(paths: Sequence[Path]) -> dict[str, tuple[Path, dict[str, Tensor]]]:
    files: dict[str, tuple[Path, dict[str, Tensor]]] = {}
    for given in paths:
        for path in sorted(given.glob("[!.]*.pth")) if given.is_dir() else [given]:
            state = _read_tensors(path)
            file = next((file for file, name in TELLTALES.items() if name in state), None)
            if file is None:
                raise InputError(f"{path} is none of DMRA's three weight files")
            if file in files:
                raise InputError(
                    f"{files[file][0]} and {path} are both {file} weights; name the three to import"
                )
            files[file] = path, state
    if missing := [file for file in TELLTALES if file not in files]:
        raise InputError(f"DMRA's {' and '.join(missing)} weights are not in {name_some(paths)}")
    return files


def import_dmra(
    paths: Sequence[Path], per_image_statistics: bool = True, align_corners: bool = False
) -> Network:
    """DMRA from its three files, or a folder of them. Nothing but tensors is unpickled."""
    files = _read_release(paths)
    config = replace(
        PRESETS["dmra"], per_image_statistics=per_image_statistics, align_corners=align_corners
    )
    model = build_model(config, pretrained_backbone=False)
    sources = {ours: (file, theirs) for ours, file, theirs in released_names(model)}
    for name, tensor in model.state_dict().items():
        layer, _, kind = name.rpartition(".")
        if layer == "standardise" or kind == "num_batches_tracked":
            continue
        file, theirs = sources[layer]
        path, state = files[file]
        found = state.pop(f"{theirs}.{kind}", None)
        if found is None or found.shape != tensor.shape:
            raise InputError(f"{path} has no {theirs}.{kind} of shape {tuple(tensor.shape)}")
        tensor.copy_(found)
    for path, state in files.values():
        if state:
            raise InputError(f"{path} holds tensors that DMRA lacks: {name_some(list(state))}")
    return model.eval()
