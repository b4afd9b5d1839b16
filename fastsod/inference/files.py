"""Predicting for files, folders and videos. Reading, the network and writing all overlap."""

import math
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image, PngImagePlugin

from fastsod.data import images
from fastsod.data.dataset import check_headers
from fastsod.errors import InputError, noting
from fastsod.files import replacing
from fastsod.inference.batching import (
    BATCH_SIZE,
    a_batch_a_core,
    predict_in_batches,
    suits_a_batch_a_core,
)
from fastsod.inference.jobs import SIGNATURE, Job, Planner, is_video
from fastsod.inference.predictor import Predictor, Prepared
from fastsod.inference.renderings import NEED_THE_PHOTO, RENDERINGS, Prediction
from fastsod.inference.video import VideoWriter, read_clip, read_frames
from fastsod.progress import progress
from fastsod.threads import map_in_threads

Item = TypeVar("Item")
Result = TypeVar("Result")

PIXELS_IN_FLIGHT = 40_000_000  # at each stage


def _write_picture(path: Path, pixels: NDArray[np.uint8]) -> None:
    notes = PngImagePlugin.PngInfo()
    notes.add_text(*SIGNATURE)
    with replacing(path) as file:
        Image.fromarray(pixels).save(
            file, "png", pnginfo=notes, compress_level=1, compress_type=zlib.Z_RLE
        )


class _Pipeline:
    def __init__(self, predictor: Predictor, kinds: Sequence[str]) -> None:
        self.predictor, self.kinds = predictor, kinds
        self.outputs = sorted({"depth" if kind == "depth" else "saliency" for kind in kinds})
        self.keeps_photo = not NEED_THE_PHOTO.isdisjoint(kinds)
        self.failures: list[str] = []

    def _run(
        self,
        items: Iterable[Item],
        prepare: Callable[[Item], tuple[Any, Prepared] | None],
        finish: Callable[[tuple[Any, Prediction]], Result],
        most_pixels: int,
        count: int,
    ) -> Iterator[Result]:
        def run_batch(batch: Sequence[Item]) -> list[Result]:
            prepared = filter(None, map(prepare, batch))
            return list(map(finish, predict_in_batches(self.predictor, prepared, self.outputs)))

        fitting = PIXELS_IN_FLIGHT // most_pixels
        if suits_a_batch_a_core(self.predictor, min(count, fitting)):
            return a_batch_a_core(run_batch, items)
        most = max(1, min(BATCH_SIZE, fitting))
        prepared = filter(None, map_in_threads(prepare, items, ahead=most, most_threads=most + 1))
        predictions = predict_in_batches(self.predictor, prepared, self.outputs, most)
        return map_in_threads(finish, predictions, ahead=most, most_threads=most + 1)

    def pictures(self, jobs: Sequence[Job], report: Callable[[str], None]) -> int:
        def prepare(job: Job) -> tuple[Job, Prepared] | None:
            with noting(self.failures):
                return job, self.predictor.prepare(
                    job.source, job.depth, job.depth_reader, self.keeps_photo
                )
            return None

        def write(finished: tuple[Job, Prediction]) -> None:
            for kind, path in finished[0].outputs.items():
                _write_picture(path, RENDERINGS[kind](finished[1]))

        most_pixels, warnings = 1, list[str]()
        for job in progress(jobs, "Checking", len(jobs)):
            with noting(warnings):
                most_pixels = max(most_pixels, math.prod(images.read_size(job.source)))
                if job.depth:
                    check_headers(job.source, job.depth, problems=warnings)
        for warning in warnings:
            report(warning)
        written = self._run(jobs, prepare, write, most_pixels, len(jobs))
        return sum(1 for _ in progress(written, "Predicting", len(jobs)))

    def video(self, job: Job) -> None:
        def prepare(frame: tuple[int, NDArray[np.uint8]]) -> tuple[int, Prepared]:
            return frame[0], self.predictor.prepare(frame[1], keeps_photo=self.keeps_photo)

        def render(finished: tuple[int, Prediction]) -> tuple[int, list[NDArray[np.uint8]]]:
            return finished[0], [RENDERINGS[kind](finished[1]) for kind in self.kinds]

        clip = read_clip(job.source)
        pixel_count = math.prod(clip.size) or 1
        frames = self._run(
            read_frames(job.source, clip), prepare, render, pixel_count, clip.frame_count
        )
        with ExitStack() as stack:
            writers = [
                stack.enter_context(VideoWriter(job.outputs[kind], clip)) for kind in self.kinds
            ]
            for time, pictures in progress(frames, job.source.name, clip.frame_count):
                for writer, pixels in zip(writers, pictures, strict=True):
                    writer.write(time, pixels)
            for writer in writers:
                writer.finish()


def predict_files(
    predictor: Predictor,
    inputs: Sequence[Path],
    out: Path,
    *,
    depth: Path | None = None,
    kinds: Sequence[str] = ("map",),
    split: str = "auto",
    report: Callable[[str], None] = print,
) -> None:
    """Write each input's `kinds` of result. Unreadable ones raise after the rest are done."""
    pipeline = _Pipeline(predictor, list(dict.fromkeys(kinds)))
    for output in pipeline.outputs:
        predictor.check_trained(output)
    planner = Planner(predictor, depth, out, pipeline.kinds, split)
    jobs = planner.plan(inputs)
    for note in planner.notes:
        report(note)
    for folder in {path.parent for job in jobs for path in job.outputs.values()}:
        folder.mkdir(parents=True, exist_ok=True)
    done = pipeline.pictures([job for job in jobs if not is_video(job.source)], report)
    for job in (job for job in jobs if is_video(job.source)):
        with noting(pipeline.failures):
            pipeline.video(job)
            done += 1
    report(f"Wrote results for {done} of {len(jobs)} inputs to {out}")
    if pipeline.failures:
        raise InputError("\n".join(sorted(pipeline.failures)))
