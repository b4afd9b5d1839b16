"""A dataset's photos with their masks and depth maps, paired and checked."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from fastsod.data import images, splits
from fastsod.data.depth import DEPTH_SUFFIXES, Depth, DepthReader, read_depth_size
from fastsod.data.layout import Layout
from fastsod.data.pairing import IMAGE_SUFFIXES, list_files, pair
from fastsod.errors import name_some, noting
from fastsod.progress import progress

LABELS = {"mask": ("mask", IMAGE_SUFFIXES), "depth": ("depth map", DEPTH_SUFFIXES)}


@dataclass(frozen=True, slots=True)
class Sample:
    image: Path
    mask: Path | None
    depth: Path | None
    depth_reader: DepthReader | None

    def read_depth(self) -> Depth | None:
        if self.depth is None or self.depth_reader is None:
            return None
        return self.depth_reader(self.depth)


@dataclass(frozen=True)
class Dataset:
    name: str
    samples: list[Sample]
    labels: Collection[str]  # "mask", "depth" or both
    depth_reader: DepthReader | None
    resized_count: int  # masks and depth maps of another size than their photo
    spare_files: list[Path]  # masks and depth maps without a photo

    def describe(self) -> str:
        facts = [f"{len(self.samples)} images", "masks" if "mask" in self.labels else "no masks"]
        if self.depth_reader:
            facts.append(f"depth, {self.depth_reader.describe()}")
        if self.resized_count:
            facts.append(f"{self.resized_count} maps resized to their photo")
        if self.spare_files:
            facts.append(f"no photo for {name_some(self.spare_files, most=3)}")
        return f"{self.name}: {', '.join(facts)}"


def check_headers(photo: Path, *maps: Path | None, problems: list[str]) -> int:
    """Note what the headers show to be wrong, and count the maps that need resizing."""
    photo_size, resized_count = None, 0
    with noting(problems):
        photo_size = read_depth_size(photo)
    for path in filter(None, maps):
        with noting(problems):
            size = read_depth_size(path)
            images.check_same_orientation(size, path, photo_size or size, photo)
            resized_count += size != (photo_size or size)
    return resized_count


def open_dataset(
    layout: Layout, depth_near: str, problems: list[str], with_depth: bool = True
) -> Dataset:
    """Pair a dataset's files, check their headers and settle its depth polarity.

    All that is wrong is added to `problems`, and the samples that could be paired are kept.
    """
    every_photo = list_files(layout.folders["image"])
    photos = splits.select(every_photo, layout.split, problems)
    partners: dict[str, dict[Path, Path]] = {}
    unpaired: dict[Path, list[str]] = {}
    spare_files = []
    for role, (noun, suffixes) in LABELS.items():
        if role in layout.folders and (with_depth or role != "depth"):
            files = list_files(layout.folders[role], suffixes)
            partners[role], faults, _, spare = pair(every_photo, files, noun)
            for photo, fault in faults.items():
                unpaired.setdefault(photo, []).append(fault)
            spare_files += spare if layout.split is None else []
    problems += dict.fromkeys(fault for photo in photos for fault in unpaired.get(photo, ()))

    masks, depths = partners.get("mask", {}), partners.get("depth", {})
    reader = None
    if depths:  # The whole folder is evidence, however few of its maps the split takes.
        with noting(problems):
            reader = DepthReader.for_files(
                depth_near, [*depths.values()], [*map(masks.get, depths)]
            )
    samples = [
        Sample(photo, masks.get(photo), depths.get(photo), reader)
        for photo in photos
        if photo not in unpaired
    ]
    resized_count = sum(
        check_headers(sample.image, sample.mask, sample.depth, problems=problems)
        for sample in progress(samples, "Checking", len(samples))
    )
    return Dataset(layout.name, samples, set(partners), reader, resized_count, spare_files)
