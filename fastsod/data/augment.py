"""Random changes to a whole batch at once, on its device. The draws are made on the host."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fastsod.data import staging
from fastsod.data.shrinking import resize
from fastsod.data.warping import Warp, resample, sampling_grid, to_device
from fastsod.support.errors import InputError

NOISE_CELLS = 12  # along a side, for the errors of a depth map that span whole regions
LUMA = (0.299, 0.587, 0.114)
PASTE_SHRINKING = (1.2, 2.2)


class Draws(NamedTuple):
    """A row for each image."""

    views: NDArray[np.float32]
    colours: NDArray[np.float32]
    pastes: NDArray[np.float32]
    plans: staging.Plans

    def for_rows_without_depth(self, count: int) -> "Draws":
        """The first rows. Pasting and restaging would make the others' depth wrong."""
        return self._replace(pastes=self.pastes[:count], plans=self.plans[:count])


class Augmentation(NamedTuple):
    """The trainer's augmentation. Call it on a batch of `SaliencyDataset`, on any device.

    Its arguments are the recipes' settings of the same names, which `fastsod recipe default`
    explains.
    """

    zoom: float = 272 / 224  # the largest
    rotation: float = 0  # the largest, in degrees
    mirror: bool = True
    colour: float = 0  # the largest relative change of saturation, contrast and brightness
    paste: float = 0  # the share of images without depth that get a second object, from another
    depth_dropout: float = 0  # the share of images whose depth is replaced by zeros
    depth_noise: float = 0  # the largest deviation of the noise on the others' depth
    tight_crop: float = 0  # the share of images without depth that are cropped to their object
    small_object: float = 0  # the share of them that are shrunk, among their mirror images
    plain_background: float = 0  # the share whose object is cut out, and set on a plain ground
    shapes: float = 0  # the share that give way to a generated shape with holes and thin parts

    def __call__(self, batch: Mapping[str, Tensor], seed: int | None = None) -> dict[str, Tensor]:
        """A new batch. Without a `seed`, the draws follow torch's own generator."""
        image, mask, depth = batch["image"], batch.get("mask"), batch.get("depth")
        if not (image.ndim == 4 and image.shape[1] == 3 and image.shape[2] == image.shape[3]):
            raise InputError(f"image must have shape (B, 3, S, S), not {tuple(image.shape)}")
        seed = int(torch.randint(2**31, ())) if seed is None else seed
        random, count = np.random.default_rng(seed), len(image)
        draws = Draws(*(draw(count, random) for draw in self.drawers()))
        if depth is not None and (self.depth_dropout or self.depth_noise):
            planes = depth.float().numpy(force=True).copy()
            for row, plane in enumerate(planes[:, 0]):
                self.degrade_depth(plane, [seed, row])
            depth = to_device(planes, image.device)
        colour = image if mask is None else torch.cat([image, mask.to(image.dtype)], dim=1)
        draws = draws.for_rows_without_depth(count if mask is not None and depth is None else 0)
        maps = self.apply(colour, depth, batch.get("valid"), draws, image.shape[2])
        return {**batch, **{name: item for name, item in maps.items() if name in batch}}

    def drawers(self) -> list[Callable[[int, np.random.Generator], NDArray[Any]]]:
        """In the order of `Draws`."""
        shares = staging.Shares(*(getattr(self, name) for name in staging.Shares._fields))
        plans = partial(staging.draw_plans, shares)
        return [self.random_views, self.random_colours, self.random_pastes, plans]

    def apply(
        self, colour: Tensor, depth: Tensor | None, valid: Tensor | None, draws: Draws, side: int
    ) -> dict[str, Tensor]:
        """The image, the mask, and any depth with its valid pixels, all of that `side`.

        `colour` is (B, 3 or 4, H, W): RGB and a mask, in [0, 1] or uint8. `depth` is for the last
        rows, and the pastes and plans are for the first.
        """
        views = to_device(draws.views.copy(), colour.device)
        staging.crop_to_objects(views, colour, draws.plans)
        warp = Warp(views, side)
        warped = warp(colour)
        paste_objects(warped[: len(draws.pastes)], draws.pastes)
        staging.restage(warped, draws.plans)
        maps = {"image": warped[:, :3], "mask": warped[:, 3:]}
        if self.colour:
            colours = to_device(draws.colours, colour.device)
            maps["image"] = recolour(maps["image"], colours)
        if depth is not None:
            maps["depth"] = warp(depth)
            maps["valid"] = (
                torch.ones_like(maps["depth"], dtype=torch.bool)
                if valid is None
                else warp(valid.float()) > 0.5
            )
        return maps

    def degrade_depth(self, nearness: NDArray[np.float32], seed: Sequence[int]) -> None:
        """Drop an (H, W) map, or add noise to its pixels and its regions, in place."""
        if not (self.depth_dropout or self.depth_noise):
            return
        random = np.random.default_rng(seed)
        if random.random() < self.depth_dropout:
            nearness[:] = 0
        elif self.depth_noise:
            fine, coarse = random.uniform(0, self.depth_noise, 2)
            cells = random.standard_normal((NOISE_CELLS,) * 2, np.float32)
            nearness += coarse * resize(cells, (len(nearness), len(nearness[0])), "bilinear")
            nearness += fine * random.standard_normal(nearness.shape, np.float32)
            nearness.clip(0, 1, out=nearness)

    def random_colours(self, count: int, random: np.random.Generator) -> NDArray[np.float32]:
        """(count, 3, 4) affine maps of RGB."""
        spread = self.colour * np.array([2, 1, 1])[:, None, None, None]
        saturation, contrast, brightness = 1 + spread * random.uniform(-1, 1, (3, count, 1, 1))
        gains = brightness * (1 + self.colour / 3 * random.uniform(-1, 1, (count, 3, 1)))
        mixing = saturation * np.eye(3) + (1 - saturation) * np.array(LUMA)
        maps = np.concatenate([gains * contrast * mixing, gains * (1 - contrast) / 2], axis=2)
        return np.asarray(maps, np.float32)

    def random_pastes(self, count: int, random: np.random.Generator) -> NDArray[np.float32]:
        """(count, 2, 3) views that shrink and move a donor, or NaN where there is none."""
        extent = random.uniform(*PASTE_SHRINKING, (count, 1, 1))
        shift = (extent - 1) * random.choice([-1, 1], (count, 2, 1))
        shift[:, 1] *= random.random((count, 1))  # It goes to one side, at any height.
        views = np.concatenate([extent * np.eye(2), shift], axis=2)
        views[random.random(count) >= self.paste] = np.nan
        return np.asarray(views, np.float32)

    def random_views(self, count: int, random: np.random.Generator) -> NDArray[np.float32]:
        """(count, 2, 3) affine maps from the output's square to the source's."""
        extent = 1 / random.uniform(1, self.zoom, count)
        centre = (1 - extent[:, None]) * random.uniform(-1, 1, (count, 2))
        angle = np.radians(random.uniform(-self.rotation, self.rotation, count))
        flip = random.choice([-1 if self.mirror else 1, 1], count)
        cos, sin = extent * np.cos(angle), extent * np.sin(angle)
        views = np.array([[flip * cos, -sin, centre[:, 0]], [flip * sin, cos, centre[:, 1]]])
        return np.ascontiguousarray(views.transpose(2, 0, 1), np.float32)


def recolour(images: Tensor, maps: Tensor) -> Tensor:
    mixed = torch.baddbmm(maps[..., 3:], maps[..., :3], images.flatten(2))
    return mixed.clamp_(0, 1).view(images.shape)


def paste_objects(rows: Tensor, views: NDArray[np.float32]) -> None:
    """In (B, 4, S, S) photos with masks, give each that has a view the object of the one before."""
    if chosen := np.flatnonzero(np.isfinite(views[:, 0, 0])).tolist():
        grid = sampling_grid(to_device(views[chosen], rows.device), rows.shape[2])
        # Row by row, since indexing by a list would copy it to the device, and wait.
        donors = resample(torch.stack([rows[row - 1] for row in chosen]), grid, padding="zeros")
        opacities = donors[:, 3:].clone()
        donors[:, 3] = 1
        for row, donor, opacity in zip(chosen, donors, opacities, strict=True):
            rows[row].lerp_(donor, opacity)
