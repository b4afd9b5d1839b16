"""From one picture to its saliency map."""

import io
import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fastsod.data import LabelOptions, decoding
from fastsod.data.colour import to_srgb
from fastsod.data.dataset import Reading
from fastsod.data.decoding import UPRIGHT, Header, Values, turned
from fastsod.data.depth import read_map_header, read_raw_depth
from fastsod.data.listing import ARRAY_SUFFIXES, has_suffix
from fastsod.data.orientation import label_turn
from fastsod.data.photos import Photo, read_photo
from fastsod.data.polarity import Polarity
from fastsod.data.shrinking import resize
from fastsod.inference.close_up import Look
from fastsod.inference.engine import ENLARGED, RESIDENT, Engine, Prepared
from fastsod.inference.renderings import Prediction
from fastsod.inference.runner import Runner, Weights
from fastsod.inference.styles import (
    BLUR,
    DEFAULT_MARGIN,
    Background,
    Style,
    backdrop_of,
    checked_colour,
    parse_colour,
)
from fastsod.support.errors import FastsodError, InputError
from fastsod.support.host import default_threads, usable_cores

if TYPE_CHECKING:
    import torch

    from fastsod.models import Network
    from fastsod.models.own import Source

Picture = str | os.PathLike[str] | bytes | bytearray | memoryview | BinaryIO | Image.Image | Values
LARGEST_UPLOAD = 2**20  # pixels. The CPU shrinks larger photos sooner than a GPU would get them.
_busy: list[None] = []  # an item for each call that is running in this process
os.register_at_fork(after_in_child=_busy.clear)


def _as_source(picture: Picture, name: str) -> Path | Image.Image | Values:
    if isinstance(picture, str | os.PathLike):
        return Path(picture)
    if isinstance(picture, Image.Image | np.ndarray):
        return picture
    content = picture.read() if hasattr(picture, "read") else picture
    if not isinstance(content, bytes | bytearray | memoryview):
        raise InputError(
            f"{name} must be a path, a file's bytes, a binary file, a PIL image or an array, "
            f"not {type(picture).__name__}"
        )
    with decoding.opened(io.BytesIO(content), f"the {name}") as image:
        image.load()
    return image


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


def read_background(background: Picture | tuple[int, int, int] | None) -> Background | None:
    """Text is "blur" or a colour before it is a file's name, so write ./white for such a file."""
    if isinstance(background, tuple | list):
        return checked_colour(tuple(background))
    if isinstance(background, str):
        if found := BLUR if background == BLUR else parse_colour(background):
            return found
        if not Path(background).exists():
            raise InputError(f"the background {background!r} is not a colour, a file or {BLUR}")
    return (
        None
        if background is None
        else backdrop_of(_read_photo(_as_source(background, "background")))
    )


class Predictor:
    """Runs a trained network on pictures of any size.

    Args:
        weights: a weight file, a run folder of `fastsod train`, or a module, which is copied. Or
            "accurate", "bundled-rgbd" (which reads depth too) or by default "bundled", all for
            research use only. Your own module takes RGB (B, 3, H, W) in [0, 1], and depth
            (B, 1, H, W) if its `forward` needs a second argument. It returns logits (B, 1, h, w),
            or a list of them, finest first.
        device: "auto", "cpu", "cuda" or "cuda:N".
        precision: "auto", "fp32", "bf16" or "fp16".
        depth_near: whether near is "bright" or "dark" in the depth maps. One map cannot show
            that, so "auto" reads 16-bit maps and floats above 1 as distances, and refuses others.
        label_orientation: for a photo that EXIF turns, whether its depth map lines up with it as
            "shown" or as "stored". "auto" refuses where their sizes do not tell.
        model: for a weight file of your own network: "FILE.py:NAME", its class, or a module.
        image_size: the side of the square that the network sees. By default, that of the weights,
            and 256 for your own module.
        threads: the most that it uses on a CPU. By default, all that this process may.
        compile: for a GPU, where calls that keep coming are replayed as CUDA graphs. True also uses
            `torch.compile`, which delays the second call of each batch size. False uses neither.
    """

    def __init__(
        self,
        weights: Weights = None,
        device: "str | torch.device" = "auto",
        precision: str = "auto",
        depth_near: str = "auto",
        label_orientation: str = "auto",
        *,
        model: "Source | None" = None,
        image_size: int | None = None,
        threads: int | None = None,
        compile: bool | None = None,
    ) -> None:
        LabelOptions(depth_near, label_orientation=label_orientation)  # which checks them
        if threads is not None and not (isinstance(threads, int) and threads > 0):
            raise InputError(f"threads must be a whole number above 0, not {threads!r}")
        self.reading = Reading(
            polarity=Polarity.given(depth_near), label_orientation=label_orientation
        )
        self.runner = Runner(weights, device, precision, image_size, model, compile)
        self.facts, self._threads = self.runner.facts, threads

    @property
    def model(self) -> "Network":
        return self.runner.model

    @property
    def threads(self) -> int:
        """Asked anew for each call, since a forked worker may be given other cores."""
        return min(self._threads, usable_cores()) if self._threads else default_threads()

    @property
    def engine(self) -> Engine:
        return self.runner.engine(self.threads)

    def __call__(self, image: Picture, depth: Picture | None = None) -> NDArray[np.float32]:
        """The (H, W) saliency in [0, 1] of a path, bytes, a file, a PIL image or an RGB array."""
        return self.predict([self.prepare(image, depth)], ("saliency", ENLARGED))[0].saliency()

    def mask(
        self, image: Picture, depth: Picture | None = None, *, threshold: float | None = None
    ) -> NDArray[np.uint8]:
        """(H, W): 255 where the saliency is above `threshold`, by default one half, and else 0."""
        style = Style(threshold=threshold)
        return self.predict([self.prepare(image, depth)])[0].mask(style.threshold)

    def cut_out(
        self,
        image: Picture,
        depth: Picture | None = None,
        *,
        background: Picture | tuple[int, int, int] | None = None,
        crop: bool = False,
        margin: float = DEFAULT_MARGIN,
    ) -> NDArray[np.uint8]:
        """The salient object in sRGB, with refined edges: (H, W, 4) RGBA, or RGB on a background.

        Args:
            background: a colour, by name, as "#rrggbb" or as three levels; a picture; or "blur".
            crop: whether to trim the result to the subject.
            margin: left around it then, as a share of its longer side.
        """
        style = Style(read_background(background), margin if crop else None)
        (prediction,) = self.predict([self.prepare(image, depth, keeps_photo=True)])
        prediction.convert_to_srgb()
        return prediction.styled_cut_out(style)

    def estimate_depth(self, image: Picture) -> NDArray[np.float32]:
        """DMSF-Net's (H, W) relative depth, stretched to [0, 1] with near high."""
        self.check_trained("depth")
        return self.predict([self.prepare(image)], ["depth"])[0].depth()

    def check_trained(self, output: str) -> None:
        if output == "depth" and not self.facts.estimates_depth:
            raise InputError("only DMSF-Net with its depth branch estimates depth")
        if output in self.facts.untrained_outputs:
            labels = "masks" if output == "saliency" else "depth maps"
            raise InputError(
                f"these weights were trained without {labels}, so they cannot predict {output}; "
                f"train on from them with --init and --data that has {labels}"
            )

    def check_depth_given(self, is_given: bool) -> None:
        name = self.facts.architecture
        if self.facts.reads_depth and not is_given:
            raise InputError(f"{name} weights need depth maps; pass --depth (depth= in Python)")
        if is_given and not self.facts.reads_depth:
            raise InputError(
                f"{name} weights read RGB alone; leave out --depth (depth= in Python), or choose "
                'weights that read it, such as "bundled-rgbd"'
            )

    def prepare_photo(self, image: Picture | Photo, keeps_photo: bool = False) -> Prepared:
        """As `prepare`, but with the depth left for the caller to fill in."""
        photo = _read_photo(image if isinstance(image, Photo) else _as_source(image, "image"))
        pixels = photo.flattened()
        is_large = photo.size[0] * photo.size[1] > LARGEST_UPLOAD and self.runner.device != "cpu"
        if photo.profile is not None or is_large:  # Colours are converted while they are few.
            pixels = to_srgb(self.shrink(pixels), photo.profile)
        kept = photo if keeps_photo else None
        return Prepared(np.ascontiguousarray(pixels), None, photo.size, photo.alpha, kept)

    def shrink(self, values: Values) -> Values:
        """To the network's square."""
        return resize(values, self.facts.image_size, self.facts.resampling)

    def prepare(
        self,
        image: Picture | Photo,
        depth: Picture | None = None,
        reading: Reading | None = None,
        keeps_photo: bool = False,
    ) -> Prepared:
        """Decode one input for `predict`. Several threads may do this at once."""
        self.check_depth_given(depth is not None)
        source = image if isinstance(image, Photo) else _as_source(image, "image")
        prepared = self.prepare_photo(source, keeps_photo)
        if depth is None:
            return prepared
        reading, depth_source = reading or self.reading, _as_source(depth, "depth")
        name = depth_source if isinstance(depth_source, Path) else "the depth map"
        raw = read_raw_depth(depth_source)
        turn = label_turn(
            Header((raw.shape[0], raw.shape[1]), _orientation(depth_source)),
            name,
            Header(prepared.size, _orientation(source)),
            source if isinstance(source, Path) else "its photo",
            reading.label_orientation,
        )
        nearness, valid = reading.polarity.scale(turned(raw, turn), name)
        if not valid.any():
            raise InputError(f"{name} has no valid pixel: all are 0 or not finite")
        return prepared._replace(depth=self.shrink(nearness))

    def predict(
        self,
        batch: Sequence[Prepared],
        outputs: Collection[str] = ("saliency",),
        threads: int | None = None,
    ) -> list[Prediction]:
        """Run the network. Without `threads`, calls at the same time share out the cores."""
        for output in outputs:
            self.check_trained(output)
        _busy.append(None)
        try:
            threads = threads or max(1, min(self.threads, usable_cores() // len(_busy)))
            results = self.runner.engine(threads)(batch, outputs, threads) if batch else []
        finally:
            _busy.pop()
        small = (
            item
            for maps in results
            for name, item in maps.items()
            if name not in (ENLARGED, RESIDENT)
        )
        if not all(np.isfinite(item).all() for item in small):
            raise FastsodError(
                f"the network's result is not finite in {self.runner.precision}: its weights "
                "have diverged, or need --precision fp32"
            )
        return [
            Prediction(maps, source, threads, self._second_look(source, threads))
            for maps, source in zip(results, batch, strict=True)
        ]

    def _second_look(self, source: Prepared, threads: int) -> Look | None:
        """For a photo that has more detail than the network saw. Depth is kept only shrunk."""
        if self.facts.reads_depth or max(source.size) <= self.facts.image_size:
            return None

        def look(part: Photo) -> NDArray[np.float32]:
            return self.predict([self.prepare_photo(part)], threads=threads)[0].small_saliency()

        return look
