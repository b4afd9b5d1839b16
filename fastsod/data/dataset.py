"""Finding a dataset's photos, masks and depth maps from its folder names."""

import re
from dataclasses import dataclass
from pathlib import Path

from fastsod.data import images
from fastsod.data.depth import ARRAY_SUFFIXES, Depth, DepthReader
from fastsod.data.pairing import IMAGE_SUFFIXES, find_partners, is_hidden, list_files
from fastsod.errors import InputError, name_some

DEPTH_SUFFIXES = (*IMAGE_SUFFIXES, *ARRAY_SUFFIXES)

# A folder takes the first role that has a word of its name: depth_real is depth, test_real is not.
ROLE_WORDS = {
    "mask": {"mask", "masks", "gt", "gts", "groundtruth", "truth", "labels"},
    "depth": {"depth", "depths", "rawdepth", "rds"},
    "image": {"image", "images", "img", "imgs", "rgb", "real", "photos"},
}


@dataclass(frozen=True)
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
    folder: Path
    samples: list[Sample]
    resized_count: int  # masks and depth maps of another size than their photo

    @property
    def has_masks(self) -> bool:
        return self.samples[0].mask is not None

    @property
    def has_depth(self) -> bool:
        return self.samples[0].depth is not None

    def describe(self) -> str:
        facts = [f"{len(self.samples)} images", "masks" if self.has_masks else "no masks"]
        reader = self.samples[0].depth_reader
        facts.append(f"depth, {reader.describe()}" if reader else "no depth")
        if self.resized_count:
            facts.append(f"{self.resized_count} maps resized to their photo")
        return f"{self.folder}: {', '.join(facts)}"


def _role_folders(folder: Path) -> dict[str, Path]:
    if not folder.is_dir():
        raise InputError(f"the dataset {folder} is not a folder")
    found: dict[str, Path] = {}
    children = sorted(path for path in folder.iterdir() if path.is_dir() and not is_hidden(path))
    for child in children:
        words = set(re.findall("[a-z]+", child.name.lower()))
        role = next((role for role, known in ROLE_WORDS.items() if words & known), None)
        if role in found:
            raise InputError(
                f"{found[role]} and {child} both look like the {role} folder; move one"
            )
        if role is not None:
            found[role] = child
    if "image" not in found or len(found) == 1:
        names = name_some([child.name for child in children]) or "no folders"
        raise InputError(f"{folder} must hold images/ with masks/, depth/ or both, but has {names}")
    return found


def _count_resized(photo: Path, *maps: Path | None) -> int:
    photo_size, count = images.read_size(photo), 0
    for path in maps:
        if path is not None and path.suffix.lower() not in ARRAY_SUFFIXES:
            size = images.read_size(path)
            images.check_same_orientation(size, path, photo_size, photo)
            count += size != photo_size
    return count


def open_dataset(folder: Path, depth_near: str = "auto", with_depth: bool = True) -> Dataset:
    """Pair a dataset's files, check their headers and settle its depth polarity."""
    folders = _role_folders(folder)
    photos = list_files(folders["image"])
    masks: list[Path | None] = [None] * len(photos)
    depths: list[Path | None] = [None] * len(photos)
    reader = None
    if "mask" in folders:
        masks = [*find_partners(photos, list_files(folders["mask"]), "mask")]
    if "depth" in folders and with_depth:
        found = find_partners(photos, list_files(folders["depth"], DEPTH_SUFFIXES), "depth map")
        depths, reader = [*found], DepthReader.for_files(depth_near, found, masks)
    triples = list(zip(photos, masks, depths, strict=True))
    resized_count = sum(_count_resized(*triple) for triple in triples)
    return Dataset(folder, [Sample(*triple, reader) for triple in triples], resized_count)
