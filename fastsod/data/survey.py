"""Decoding every file of a dataset once, to find what headers cannot show."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from fastsod.data import holes, polarity
from fastsod.data.dataset import Dataset, Sample
from fastsod.data.decoding import Size
from fastsod.data.masks import Kind
from fastsod.data.orientation import lie_differently, on_its_side
from fastsod.data.photo_hashes import LEAST_DECODED_SIDE, hash_pixels
from fastsod.data.photos import read_srgb
from fastsod.support.errors import name_some, noting
from fastsod.support.progress import progress
from fastsod.support.threads import map_in_threads


@dataclass(slots=True)
class Findings:
    """Of one sample."""

    problems: list[str] = field(default_factory=list)  # that keep it from being read
    photo_hash: bytes = b""
    mask_kind: Kind | None = None
    salient_share: float = 0
    depth_kind: str | None = None
    depth_range: tuple[float, float] = (math.inf, -math.inf)  # of the valid pixels
    hole_share: float = 0
    evidence: polarity.Evidence | None = None


def _examine(sample: Sample) -> Findings:
    found, salient = Findings(), None
    sizes: dict[object, Size] = {}
    with noting(found.problems):
        pixels = read_srgb(sample.image, LEAST_DECODED_SIDE)
        found.photo_hash, photo_size = hash_pixels(pixels), (pixels.shape[0], pixels.shape[1])
    with noting(found.problems):
        if mask := sample.read_mask():
            salient, found.mask_kind = mask
            found.salient_share = np.count_nonzero(salient) / salient.size
            sizes[sample.mask] = (salient.shape[0], salient.shape[1])
    with noting(found.problems):
        if sample.depth is not None:
            raw = sample.reading.raw_depth(sample.depth, sample.image)
            known = raw if raw.dtype == np.uint8 else raw[holes.measured(raw)]
            found.depth_kind = "float" if raw.dtype.kind == "f" else f"{8 * raw.itemsize}-bit"
            if known.size:
                found.depth_range = (float(known.min()), float(known.max()))
            found.hole_share = 1 - known.size / raw.size
            found.evidence = polarity.weigh(raw, salient)
            sizes[sample.depth] = (raw.shape[0], raw.shape[1])
    # A PNG may keep its EXIF after its pixels, where reading the header does not reach.
    if found.photo_hash and sample.image.suffix.lower() == ".png":
        found.problems += [
            on_its_side(label, size, sample.image, photo_size)
            for label, size in sizes.items()
            if lie_differently(size, photo_size)
        ]
    return found


def survey(dataset: Dataset, problems: list[str]) -> list[Findings]:
    """Each sample's findings. `problems` gets all that would stop or ruin training or scoring."""
    count = len(dataset.samples)
    findings = list(progress(map_in_threads(_examine, dataset.samples), "Reading", count))
    problems += [problem for item in findings for problem in item.problems]
    shares = [item.salient_share for item in findings if item.mask_kind]
    if shares and not any(shares):
        names = name_some([sample.mask for sample in dataset.samples], most=3)
        problems.append(
            f"every mask of {dataset.name} is empty ({names}); if that is meant, put these "
            "images in one dataset with some that have objects"
        )
    return findings


def doubtful_depth(dataset: Dataset, findings: Sequence[Findings]) -> list[str]:
    """The depth maps that can be read, but would teach nothing or the opposite of the rest."""
    read = [
        (s.depth, item) for s, item in zip(dataset.samples, findings, strict=True) if item.evidence
    ]
    doubts = [
        f"{path} has no valid pixel" if item.hole_share == 1 else f"{path} is constant"
        for path, item in read
        if item.depth_range[0] >= item.depth_range[1]
    ]
    evidence = [item.evidence for _, item in read if item.evidence]
    inverted = polarity.against_the_rest(evidence, dataset.reading.polarity)
    return doubts + [f"{read[at][0]} looks inverted beside its folder" for at in inverted]
