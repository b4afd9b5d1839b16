"""From one picture to its saliency map."""

import copy
import os
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.nn.utils import prune

from fastsod.data import LabelOptions, decoding
from fastsod.data.colour import to_srgb
from fastsod.data.dataset import Reading
from fastsod.data.decoding import UPRIGHT, Header, Size, Values, turned
from fastsod.data.depth import read_map_header, read_raw_depth
from fastsod.data.listing import ARRAY_SUFFIXES, has_suffix
from fastsod.data.orientation import label_turn
from fastsod.data.photos import Photo, read_photo
from fastsod.data.polarity import Polarity
from fastsod.data.shrinking import resize
from fastsod.graph import freeze
from fastsod.inference.cuda_graph import CudaGraph
from fastsod.inference.renderings import Prediction
from fastsod.models import Network, load_model
from fastsod.models.weights import BUNDLED_PATH
from fastsod.ops.placement import Placement
from fastsod.support.aliases import Record
from fastsod.support.errors import FastsodError, InputError

Picture = str | os.PathLike[str] | Image.Image | Values


class Prepared(NamedTuple):
    """One picture at the network's input size."""

    image: NDArray[np.uint8]  # (S, S, 3)
    depth: NDArray[np.float32] | None  # (S, S)
    size: Size  # of the source
    alpha: NDArray[np.uint8] | None  # the source's, if it has clear parts
    photo: Photo | None  # the source itself, if a result will show it


def _as_source(picture: Picture, name: str) -> Path | Image.Image | Values:
    if isinstance(picture, str | os.PathLike):
        return Path(picture)
    if not isinstance(picture, Image.Image | np.ndarray):
        raise InputError(
            f"{name} must be a path, a PIL image or an array, not {type(picture).__name__}"
        )
    return picture


def _orientation(source: Path | Image.Image | Values | Photo) -> int:
    if isinstance(source, Path) and not has_suffix(source, ARRAY_SUFFIXES):
        return read_map_header(source).orientation
    return decoding.orientation_of(source) if isinstance(source, Image.Image) else UPRIGHT


def _read_photo(source: Path | Image.Image | Values | Photo) -> Photo:
    if isinstance(source, Photo):
        return source
    if not isinstance(source, np.ndarray):
        return read_photo(source)
    is_picture = source.ndim >= 2 and source.shape[2:] in ((), (3,), (4,)) and source.size > 0
    if source.dtype != np.uint8 or not is_picture:
        raise InputError(
            "an image array must be uint8 of shape (H, W), (H, W, 3) or (H, W, 4), "
            f"not {source.dtype} of shape {source.shape}"
        )
    if source.shape[0] * source.shape[1] > decoding.MAX_PIXELS:
        raise decoding.too_large("the image")
    return Photo.of(source if source.ndim == 3 else np.dstack([source] * 3))


def _own_copy(model: Network) -> Network:
    # Pruning and weight normalisation leave results on their layers, which cannot be deep-copied.
    derived = {
        id(value): value.detach().clone()
        for layer in model.modules()
        for value in vars(layer).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    own = copy.deepcopy(model, derived)
    for name in dict(own.named_buffers()):  # Pruning's hooks would keep layers from fusing.
        path, _, mask = name.rpartition(".")
        if mask.endswith("_mask") and prune.is_pruned(layer := own.get_submodule(path)):
            prune.remove(layer, mask.removesuffix("_mask"))  # type: ignore[no-untyped-call]
    return own


def _probabilities(model: Network, placement: Placement, *inputs: Tensor) -> Tensor:
    """(outputs, B, 1, h, w): saliency, then any depth."""
    with torch.inference_mode(), placement.autocast():
        saliency, depth = model(*inputs)
        return torch.stack([saliency[0].float().sigmoid(), *(item.float() for item in depth)])


class Predictor:
    """Runs a trained network on pictures of any size.

    Args:
        weights: a weight file, a run folder of `fastsod train`, or a network, which is copied. By
            default, the bundled `dmsf-lite`, which is for research use only.
        device: "auto", "cpu", "cuda" or "cuda:N".
        precision: "auto", "fp32", "bf16" or "fp16".
        depth_near: whether near is "bright" or "dark" in the depth maps. One map cannot show
            that, so "auto" reads 16-bit maps and floats above 1 as distances, and refuses others.
        label_orientation: for a photo that EXIF turns, whether its depth map lines up with it as
            "shown" or as "stored". "auto" refuses where their sizes do not tell.
    """

    def __init__(
        self,
        weights: str | os.PathLike[str] | Network | None = None,
        device: str | torch.device = "auto",
        precision: str = "auto",
        depth_near: str = "auto",
        label_orientation: str = "auto",
    ) -> None:
        LabelOptions(depth_near, label_orientation=label_orientation)  # which checks them
        self.reading = Reading(
            polarity=Polarity.given(depth_near), label_orientation=label_orientation
        )
        self.placement = Placement.choose(device, precision)
        model = (
            _own_copy(weights)
            if isinstance(weights, Network)
            else load_model(Path(BUNDLED_PATH if weights is None else weights))
        )
        self.model = model.to(self.placement.device).eval()
        self.parameter_count = sum(parameter.numel() for parameter in model.parameters())
        self._start()

    def _start(self) -> None:
        """Set up what belongs to this process: the packed weights, and any CUDA graphs."""
        self.run = CudaGraph(partial(_probabilities, freeze(self.model), self.placement))

    def __getstate__(self) -> Record:
        return {name: item for name, item in vars(self).items() if name != "run"}

    def __setstate__(self, state: Record) -> None:
        vars(self).update(state)
        self._start()

    def __call__(self, image: Picture, depth: Picture | None = None) -> NDArray[np.float32]:
        """The (H, W) saliency in [0, 1] of a path, a PIL image or a uint8 RGB array."""
        return self.predict([self.prepare(image, depth)])[0].saliency()

    def cut_out(self, image: Picture, depth: Picture | None = None) -> NDArray[np.uint8]:
        """(H, W, 4) RGBA in sRGB: the salient object, with its edges refined against the photo."""
        (prediction,) = self.predict([self.prepare(image, depth, keeps_photo=True)])
        cut = prediction.cut_out()
        if prediction.icc_profile is None:
            return cut
        return np.dstack([to_srgb(cut[..., :3], prediction.icc_profile), cut[..., 3]])

    def estimate_depth(self, image: Picture) -> NDArray[np.float32]:
        """DMSF-Net's (H, W) relative depth, stretched to [0, 1] with near high."""
        self.check_trained("depth")
        return self.predict([self.prepare(image)], ["depth"])[0].depth()

    def check_trained(self, output: str) -> None:
        if output == "depth" and not self.model.config.estimates_depth:
            raise InputError("only DMSF-Net with its depth branch estimates depth")
        if output in self.model.untrained_outputs:
            labels = "masks" if output == "saliency" else "depth maps"
            raise InputError(
                f"these weights were trained without {labels}, so they cannot predict {output}; "
                f"train on from them with --init and --data that has {labels}"
            )

    def check_depth_given(self, is_given: bool) -> None:
        name = self.model.config.architecture
        if self.model.reads_depth and not is_given:
            raise InputError(f"{name} weights need depth maps; pass --depth (depth= in Python)")
        if is_given and not self.model.reads_depth:
            raise InputError(f"{name} weights read RGB alone; leave out --depth (depth= in Python)")

    def prepare(
        self,
        image: Picture | Photo,
        depth: Picture | None = None,
        reading: Reading | None = None,
        keeps_photo: bool = False,
    ) -> Prepared:
        """Decode and resize one input for `predict`. Several threads may do this at once."""
        self.check_depth_given(depth is not None)
        source = image if isinstance(image, Photo) else _as_source(image, "image")
        photo = _read_photo(source)
        shrink = (self.model.config.image_size, self.model.resampling)
        small = to_srgb(resize(photo.flattened(), *shrink), photo.profile)
        prepared = Prepared(small, None, photo.size, photo.alpha, photo if keeps_photo else None)
        if depth is None:
            return prepared
        reading, depth_source = reading or self.reading, _as_source(depth, "depth")
        name = depth_source if isinstance(depth_source, Path) else "the depth map"
        raw = read_raw_depth(depth_source)
        turn = label_turn(
            Header((raw.shape[0], raw.shape[1]), _orientation(depth_source)),
            name,
            Header(photo.size, _orientation(source)),
            source if isinstance(source, Path) else "its photo",
            reading.label_orientation,
        )
        nearness, valid = reading.polarity.scale(turned(raw, turn), name)
        if not valid.any():
            raise InputError(f"{name} has no valid pixel: all are 0 or not finite")
        return prepared._replace(depth=resize(nearness, *shrink))

    def predict(
        self, batch: Sequence[Prepared], outputs: Collection[str] = ("saliency",)
    ) -> list[Prediction]:
        """One pass of the network over prepared inputs."""
        for output in outputs:
            self.check_trained(output)
        with torch.inference_mode():
            inputs = [self._stacked([item.image for item in batch]).permute(0, 3, 1, 2) / 255]
            if self.model.reads_depth:
                inputs.append(self._stacked([item.depth for item in batch])[:, None])
            maps = self.run(*inputs).cpu()
        if not maps.sum().isfinite():
            raise FastsodError(
                f"the network's result is not finite in {self.placement.precision}: its weights "
                "have diverged, or need --precision fp32"
            )
        return [
            Prediction(
                dict(zip(("saliency", "depth"), maps[:, index], strict=False)),
                item.size,
                item.alpha,
                item.photo,
            )
            for index, item in enumerate(batch)
        ]

    def _stacked(self, arrays: Sequence[Any]) -> Tensor:
        return torch.from_numpy(np.stack(arrays)).to(self.placement.device)
