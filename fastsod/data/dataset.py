"""A dataset's photos with their masks and depth maps, paired and checked."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fastsod.data import LabelOptions, splits
from fastsod.data.decoding import UPRIGHT, Values, read_header, turned, turned_size
from fastsod.data.depth import Depth, read_map_header, read_raw_depth
from fastsod.data.grey_maps import EVIDENCE_FILES
from fastsod.data.layout import Layout
from fastsod.data.listing import DEPTH_SUFFIXES, IMAGE_SUFFIXES, evenly_spaced, list_files
from fastsod.data.masks import Mask, MaskReader
from fastsod.data.orientation import label_turn, read_label_turn
from fastsod.data.pairing import pair
from fastsod.data.polarity import Polarity, weigh
from fastsod.support.errors import name_some, noting, raise_problems
from fastsod.support.progress import progress

LABELS = {"mask": ("mask", IMAGE_SUFFIXES), "depth": ("depth map", DEPTH_SUFFIXES)}


@dataclass(frozen=True, slots=True)
class Reading:
    """How one dataset's labels are read, once its folders have been judged."""

    masks: MaskReader = MaskReader()  # noqa: RUF009
    polarity: Polarity = Polarity()  # noqa: RUF009
    label_orientation: str = "shown"

    def _turn(self, label: Path, photo: Path | None) -> int:
        if self.label_orientation != "stored" or photo is None:
            return UPRIGHT
        return read_label_turn(label, photo, self.label_orientation)

    def mask(self, path: Path, photo: Path | None) -> Mask:
        salient, kind = self.masks(path)
        return Mask(turned(salient, self._turn(path, photo)), kind)

    def raw_depth(self, path: Path, photo: Path | None) -> Values:
        return turned(read_raw_depth(path), self._turn(path, photo))

    def decide_polarity(
        self, depths: Sequence[Path], photos: Mapping[Path, Path], mask_folder: Path | None
    ) -> Polarity:
        """From a folder's depth maps, and any masks beside them. `photos` are by depth map."""
        chosen, evidence, unreadable = evenly_spaced(depths, EVIDENCE_FILES), [], list[str]()
        masks, with_masks = {}, self
        with noting([]):  # Masks are only evidence here. A bad file is named when its turn comes.
            if mask_folder is not None:
                masks = pair(depths, files := list_files(mask_folder), "mask").partners
                if not self.masks.is_given:
                    with_masks = replace(self, masks=MaskReader.for_files("auto", files))
        for path in chosen:
            salient, photo = None, photos.get(path)
            with noting([]):
                salient = with_masks.mask(masks[path], photo).salient if path in masks else None
            with noting(unreadable):
                evidence.append(weigh(self.raw_depth(path, photo), salient))
        if not evidence:
            raise_problems(unreadable, most=3)
        return Polarity.decide(evidence, depths[0].parent)


@dataclass(frozen=True, slots=True)
class TeacherMap:
    path: Path
    weight: float  # its share of the target, beside a mask's


@dataclass(frozen=True, slots=True)
class Sample:
    image: Path
    mask: Path | None
    depth: Path | None
    reading: Reading
    teacher: TeacherMap | None = None

    @property
    def has_saliency(self) -> bool:
        return self.mask is not None or self.teacher is not None

    def read_mask(self) -> Mask | None:
        return None if self.mask is None else self.reading.mask(self.mask, self.image)

    def read_depth(self) -> Depth | None:
        if self.depth is None:
            return None
        raw = self.reading.raw_depth(self.depth, self.image)
        return self.reading.polarity.scale(raw, self.depth)


@dataclass(frozen=True)
class Dataset:
    name: str
    samples: list[Sample]
    labels: Collection[str]  # "mask", "depth" or both
    reading: Reading
    resized: list[Path]  # masks and depth maps of another size than their photo
    spare_files: list[Path]  # masks and depth maps without a photo
    photo_count: int  # in the folder, of which a split list may take only some
    notes: list[str]  # on what else its folders hold

    def describe(self) -> str:
        count = len(self.samples)
        facts = [f"{count}{f' of {self.photo_count}' * (count < self.photo_count)} images"]
        facts.append(
            f"masks {self.reading.masks.describe()}" if "mask" in self.labels else "no masks"
        )
        if "depth" in self.labels:
            facts.append(f"depth, {self.reading.polarity.describe()}")
        if self.resized:
            facts.append(f"{len(self.resized)} maps resized to their photo")
        if self.spare_files:
            facts.append(f"no photo for {name_some(self.spare_files, most=3)}")
        return "\n  ".join([f"{self.name}: {'; '.join(facts)}", *self.notes])


def check_headers(
    photo: Path, labels: Sequence[Path | None], label_orientation: str, problems: list[str]
) -> list[Path]:
    """Note what the headers show to be wrong, and return the labels that need resizing."""
    header, resized = None, []
    with noting(problems):
        header = read_header(photo)
    for path in filter(None, labels):
        with noting(problems):
            own = read_map_header(path)
            turn = label_turn(own, path, header or own, photo, label_orientation)
            if header and turned_size(own.size, turn) != header.size:
                resized.append(path)
    return resized


def _judge_folders(
    masks: Mapping[Path, Path],
    depths: Mapping[Path, Path],
    options: LabelOptions,
    problems: list[str],
) -> Reading:
    """Settle the mask encoding and depth polarity of a dataset's labels, which are by photo."""
    # Left undecided, the masks are read as levels, so that their other faults can be found too.
    reading = Reading(
        MaskReader(is_given=True), Polarity.given(options.depth_near), options.label_orientation
    )
    with noting(problems):
        if masks:
            reader = MaskReader.for_files(options.mask_encoding, sorted(masks.values()))
            reading = replace(reading, masks=reader)
    with noting(problems):
        if depths and options.depth_near == "auto":
            photos = {depth: photo for photo, depth in depths.items()}
            mask_folder = next((mask.parent for mask in masks.values()), None)
            decided = reading.decide_polarity(list(photos), photos, mask_folder)
            reading = replace(reading, polarity=decided)
    return reading


def open_dataset(
    layout: Layout, options: LabelOptions, problems: list[str], with_depth: bool = True
) -> Dataset:
    """Pair a dataset's files, check their headers, and settle how its labels are read.

    All that is wrong is added to `problems`, and the samples that could be paired are kept.
    """
    notes: list[str] = []
    every_photo = list_files(layout.folders["image"], notes=notes)
    photos = splits.select(every_photo, layout.split, problems)
    partners: dict[str, dict[Path, Path]] = {}
    unpaired: dict[Path, list[str]] = {}
    spare_files = []
    for role, (noun, suffixes) in LABELS.items():
        if role in layout.folders and (with_depth or role != "depth"):
            files = list_files(layout.folders[role], suffixes, notes)
            partners[role], faults, _, spare = pair(every_photo, files, noun)
            for photo, fault in faults.items():
                unpaired.setdefault(photo, []).append(fault)
            spare_files += spare
    problems += dict.fromkeys(fault for photo in photos for fault in unpaired.get(photo, ()))

    masks, depths = partners.get("mask", {}), partners.get("depth", {})
    # The whole folder is evidence, however few of its files the split takes.
    reading = _judge_folders(masks, depths, options, problems)
    samples = [
        Sample(photo, masks.get(photo), depths.get(photo), reading)
        for photo in photos
        if photo not in unpaired
    ]
    resized = [
        label
        for sample in progress(samples, "Checking", len(samples))
        for label in check_headers(
            sample.image, (sample.mask, sample.depth), options.label_orientation, problems
        )
    ]
    return Dataset(
        layout.name, samples, set(partners), reading, resized, spare_files, len(every_photo), notes
    )
