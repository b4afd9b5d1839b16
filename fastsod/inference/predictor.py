"""From one picture to its saliency map."""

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

from fastsod.data import images
from fastsod.data.depth import DepthReader, check_polarity
from fastsod.data.shrinking import squeezed
from fastsod.device import Placement
from fastsod.errors import InputError
from fastsod.extensions import keep_freed_memory
from fastsod.inference.graphs import Replayed
from fastsod.inference.renderings import Prediction
from fastsod.models import Network, load_model
from fastsod.models.weights import BUNDLED_PATH
from fastsod.ops.fixed import fixed_weights

Picture = str | os.PathLike[str] | Image.Image | NDArray[Any]
KEPT_BYTES = 2**29  # Faulting in fresh pages at every call would take a third of its time.


class Prepared(NamedTuple):
    """One picture at the network's input size."""

    image: NDArray[np.uint8]  # (S, S, 3)
    depth: NDArray[np.float32] | None  # (S, S)
    size: images.Size  # of the source
    photo: NDArray[np.uint8] | None = None  # the source itself, if a result will show it


def _as_source(picture: Picture, name: str) -> Path | Image.Image | NDArray[Any]:
    if isinstance(picture, str | os.PathLike):
        return Path(picture)
    if not isinstance(picture, Image.Image | np.ndarray):
        raise InputError(
            f"{name} must be a path, a PIL image or an array, not {type(picture).__name__}"
        )
    return picture


def _read_photo(picture: Picture) -> NDArray[np.uint8]:
    source = _as_source(picture, "image")
    if not isinstance(source, np.ndarray):
        return images.read_photo(source)
    is_picture = source.ndim >= 2 and source.shape[2:] in ((), (3,), (4,)) and source.size > 0
    if source.dtype != np.uint8 or not is_picture:
        raise InputError(
            "an image array must be uint8 of shape (H, W), (H, W, 3) or (H, W, 4), "
            f"not {source.dtype} of shape {source.shape}"
        )
    return source if source.shape[2:] == (3,) else images.read_photo(Image.fromarray(source))


def _probabilities(
    model: Network, placement: Placement, memory: dict[Any, Any], *inputs: Tensor
) -> Tensor:
    """(outputs, B, 1, h, w): saliency, then any depth."""
    with torch.inference_mode(), placement.autocast(), fixed_weights(memory):
        saliency, depth = model(*inputs)
        return torch.stack([saliency[0].float().sigmoid(), *(item.float() for item in depth)])


class Predictor:
    """Runs a trained network on pictures of any size.

    Args:
        weights: a weight file, a run folder of `fastsod train`, or a network. By default, the
            bundled `dmsf-lite`, which is for research use only.
        device: "auto", "cpu", "cuda" or "cuda:N".
        precision: "auto", "fp32", "bf16" or "fp16".
        depth_near: whether near is "bright" or "dark" in the depth maps. "auto" reads 16-bit and
            float maps as distances, and refuses 8-bit ones, whose polarity one map cannot show.
    """

    def __init__(
        self,
        weights: str | os.PathLike[str] | Network | None = None,
        device: str | torch.device = "auto",
        precision: str = "auto",
        depth_near: str = "auto",
    ) -> None:
        check_polarity(depth_near)
        self.depth_reader = DepthReader(depth_near, depth_near)
        self.placement = Placement.choose(device, precision)
        model = (
            weights
            if isinstance(weights, Network)
            else load_model(Path(BUNDLED_PATH if weights is None else weights))
        )
        self.model = model.to(self.placement.device).eval()
        self._memory: dict[Any, Any] = {}
        self.run = Replayed(partial(_probabilities, self.model, self.placement, self._memory))
        if self.placement.device.type == "cpu":
            keep_freed_memory(KEPT_BYTES)

    def __call__(self, image: Picture, depth: Picture | None = None) -> NDArray[np.float32]:
        """The (H, W) saliency in [0, 1] of a path, a PIL image or a uint8 RGB array."""
        return self.predict([self.prepare(image, depth)])[0].saliency()

    def cut_out(self, image: Picture, depth: Picture | None = None) -> NDArray[np.uint8]:
        """(H, W, 4) RGBA: the salient object, with its edges refined against the photo."""
        return self.predict([self.prepare(image, depth, keeps_photo=True)])[0].cut_out()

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
        image: Picture,
        depth: Picture | None = None,
        reader: DepthReader | None = None,
        keeps_photo: bool = False,
    ) -> Prepared:
        """Decode and resize one input for `predict`. Several threads may do this at once."""
        self.check_depth_given(depth is not None)
        photo = _read_photo(image)
        size = (photo.shape[0], photo.shape[1])
        shrink = (self.model.config.image_size, self.model.resampling)
        prepared = Prepared(squeezed(photo, *shrink), None, size, photo if keeps_photo else None)
        if depth is None:
            return prepared
        source = _as_source(depth, "depth")
        nearness, valid = (reader or self.depth_reader)(source)
        name = source if isinstance(source, Path) else "depth"
        images.check_same_orientation(nearness.shape, name, size, "its photo")
        if not valid.any():
            raise InputError(f"{name} has no valid pixel: all are 0 or not finite")
        return prepared._replace(depth=squeezed(nearness, *shrink))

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
        return [
            Prediction(
                dict(zip(("saliency", "depth"), maps[:, index], strict=False)),
                item.size,
                item.photo,
            )
            for index, item in enumerate(batch)
        ]

    def _stacked(self, arrays: Sequence[Any]) -> Tensor:
        return torch.from_numpy(np.stack(arrays)).to(self.placement.device)
