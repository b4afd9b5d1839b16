"""The pictures that users bring and benchmarks lack: product shots, close-ups, logos and drawings.

They are made from (B, 4, S, S) photos with their masks, on the device and without waiting for it.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from fastsod.data.warping import resample, sampling_grid, to_device

CROP_MARGINS = (0.85, 1.15)  # of the object's box, so some crops cut into it
SMALLEST_CROP = 0.25  # of the photo's side
SHRINKING = (1.3, 2.6)
SHAPE_CELLS = 7  # along a side, in the noise that shapes are cut from
STROKE_WIDTHS = (0.6, 4)  # half-widths, in pixels
PLAN = np.dtype(
    [
        *((name, bool) for name in ("is_tight", "is_small", "is_plain", "is_shape")),
        ("margins", np.float32, 2),
        ("view", np.float32, (2, 3)),
        ("ground", np.float32, (3, 2, 2)),  # the colours of its corners
        ("noise", np.float32, (3, SHAPE_CELLS, SHAPE_CELLS)),
        ("look", np.float32, 7),  # a shape's colour and its opacity, its body, holes and strokes
    ]
)
Plans = NDArray[np.void]


class Shares(NamedTuple):
    tight_crop: float
    small_object: float
    plain_background: float
    shapes: float


def draw_plans(shares: Shares, count: int, random: np.random.Generator) -> Plans:
    plans = np.zeros(count, PLAN)
    if not any(shares):
        return plans
    chosen = random.random((4, count)) < np.array(shares)[:, None]
    plans["is_tight"], plans["is_small"], plans["is_plain"], plans["is_shape"] = chosen
    plans["is_plain"] |= plans["is_shape"]
    plans["margins"] = random.uniform(*CROP_MARGINS, (count, 2))
    extent = random.uniform(*SHRINKING, (count, 1, 1))
    shift = (extent - 1) * random.uniform(-1, 1, (count, 2, 1))
    plans["view"] = np.concatenate([extent * np.eye(2), shift], axis=2)

    # Half of the grounds are white, black or grey, as studios and documents have them.
    grey = random.choice([1, 1, 0.9, 0.5, 0], (count, 1))
    colour = np.where(random.random((count, 1)) < 0.5, grey, random.random((count, 3)))
    shading = random.choice([0, 0.1], (count, 1, 1, 1)) * random.standard_normal((count, 1, 2, 2))
    plans["ground"] = (colour[..., None, None] + shading).clip(0, 1)
    plans["noise"] = random.standard_normal(plans["noise"].shape)
    paint = (colour + random.uniform(0.25, 0.75, (count, 3))) % 1  # never the ground's own
    lows, highs = (0.4, -1, 0.3, STROKE_WIDTHS[0]), (1, 2, 1.5, STROKE_WIDTHS[1])
    plans["look"] = np.concatenate([paint, random.uniform(lows, highs, (count, 4))], axis=1)
    return plans


def _rows_of(is_chosen: NDArray[np.bool_], device: torch.device) -> Tensor:
    return to_device(np.flatnonzero(is_chosen), device)


def crop_to_objects(views: Tensor, photos: Tensor, plans: Plans) -> None:
    """Narrow the (B, 2, 3) views of the tight crops to their masks' boxes, in place."""
    if not (is_tight := plans["is_tight"]).any():
        return
    rows = _rows_of(is_tight, views.device)
    masks = photos[:, 3].index_select(0, rows) > (127 if photos.dtype == torch.uint8 else 0.5)
    occupied = torch.stack([masks.any(dim=1), masks.any(dim=2)], dim=1).byte()  # (B, x and y, S)
    side = occupied.shape[2]
    low, high = occupied.argmax(dim=2) / side, 1 - occupied.flip(2).argmax(dim=2) / side
    margins = to_device(plans["margins"][is_tight], views.device)
    extents = ((high - low) * margins).clamp(SMALLEST_CROP, 1)
    centres = (low + high - 1).clamp(extents - 1, 1 - extents)
    turns = F.normalize(views.index_select(0, rows)[..., :2], dim=1)  # without their own zoom
    views.index_copy_(0, rows, torch.cat([extents[..., None] * turns, centres[..., None]], dim=2))


def _enlarged(planes: NDArray[np.float32], like: Tensor, mode: str) -> Tensor:
    on_device = to_device(planes, like.device)
    large: Tensor = F.interpolate(on_device, like.shape[2:], mode=mode, align_corners=True)
    return large


def _shapes(photos: Tensor, plans: Plans) -> Tensor:
    """A blob with holes, and strokes that wind out of it, all from the contours of smooth noise."""
    body, holes, strokes = _enlarged(plans["noise"], photos, "bicubic").chunk(3, dim=1)
    look = to_device(plans["look"], photos.device)[..., None, None]
    paint, opacity, body_level, hole_level, stroke_width = look.split_with_sizes(
        [3, 1, 1, 1, 1], dim=1
    )
    places = torch.linspace(-1, 1, photos.shape[2], device=photos.device)
    rim = places.square() + places.square()[:, None]

    def distance(field: Tensor) -> Tensor:
        """From its zero contour, in pixels."""
        down, across = torch.gradient(field, dim=(2, 3))
        return field / torch.hypot(down, across).clamp_min(1e-4)

    filled = torch.minimum(distance(body / 2 + body_level - 5 * rim), distance(hole_level - holes))
    drawn = torch.minimum(stroke_width - distance(strokes).abs(), (0.7 - rim) * len(places) / 4)
    mask = (torch.maximum(filled, drawn) + 0.5).clamp(0, 1)
    return torch.cat([photos[:, :3].lerp(paint, opacity), mask], dim=1)


def _shrunk(photos: Tensor, plans: Plans) -> Tensor:
    """Among its mirror images. A plain surround would teach that a box on white is not salient."""
    grid = sampling_grid(to_device(plans["view"], photos.device), photos.shape[2])
    small = resample(photos, grid, "reflection")
    is_alone = to_device(plans["is_plain"], photos.device)[:, None, None]
    small[:, 3].masked_fill_(is_alone & (grid.abs().amax(dim=3) > 1), 0)
    return small


def _cut_out(photos: Tensor, plans: Plans) -> Tensor:
    ground = _enlarged(plans["ground"], photos, "bilinear")
    return torch.cat([ground.lerp(photos[:, :3], photos[:, 3:]), photos[:, 3:]], dim=1)


def restage(photos: Tensor, plans: Plans) -> None:
    """In place. Values are in [0, 1]."""
    for name, change in (("is_shape", _shapes), ("is_small", _shrunk), ("is_plain", _cut_out)):
        if (is_chosen := plans[name]).any():
            rows = _rows_of(is_chosen, photos.device)
            photos.index_copy_(0, rows, change(photos.index_select(0, rows), plans[is_chosen]))
