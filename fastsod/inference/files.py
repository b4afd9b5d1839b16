"""Predicting for files, folders and videos. Reading, the network and writing all overlap."""

import errno
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from fastsod.inference.batching import (
    BATCH_SIZE,
    a_batch_a_core,
    predict_in_batches,
    suits_a_batch_a_core,
)
from fastsod.inference.jobs import Job, Planner
from fastsod.inference.predictor import Predictor, Prepared
from fastsod.inference.renderings import NEED_THE_PHOTO, RENDERINGS, Prediction
from fastsod.inference.results import write_picture
from fastsod.inference.video_reading import Frame, read_clip, read_frames
from fastsod.inference.video_writing import VideoWriter
from fastsod.support.errors import InputError
from fastsod.support.progress import progress
from fastsod.support.threads import map_in_threads

Item = TypeVar("Item")
Result = TypeVar("Result")

PIXELS_IN_FLIGHT = 40_000_000  # at each stage
FAULTS_OF_THE_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)  # which every input would meet


class _Pipeline:
    def __init__(self, predictor: Predictor, kinds: Sequence[str]) -> None:
        self.predictor, self.kinds = predictor, kinds
        self.outputs = sorted({"depth" if kind == "depth" else "saliency" for kind in kinds})
        self.keeps_photo = not NEED_THE_PHOTO.isdisjoint(kinds)
        self.failures: list[str] = []

    @contextmanager
    def _attempt(self, job: Job) -> Iterator[None]:
        """Note what goes wrong with one input, so that the others can be finished."""
        try:
            yield
        except InputError as error:
            self.failures.append(str(error))
        except OSError as error:
            if error.errno in FAULTS_OF_THE_DISK:
                raise
            self.failures.append(f"cannot write the result of {job.source.path} ({error})")
        except (MemoryError, RuntimeError) as error:
            if isinstance(error, RuntimeError) and "allocate" not in str(error):  # as torch says it
                raise
            self.failures.append(f"there is not enough memory for {job.source.path}")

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

    def pictures(self, jobs: Sequence[Job]) -> int:
        """Returns how many got all their results."""

        def prepare(job: Job) -> tuple[Job, Prepared] | None:
            with self._attempt(job):
                return job, self.predictor.prepare(
                    job.source.path, job.depth, job.reading, self.keeps_photo
                )
            return None

        def write(finished: tuple[Job, Prediction]) -> bool:
            job, prediction = finished
            with self._attempt(job):
                for output in job.outputs:
                    write_picture(
                        output, RENDERINGS[output.kind](prediction), prediction.icc_profile
                    )
                return True
            return False

        most_pixels = max((job.source.pixel_count for job in jobs), default=1)
        written = self._run(jobs, prepare, write, most_pixels, len(jobs))
        return sum(progress(written, "Predicting", len(jobs)))

    def video(self, job: Job) -> bool:
        """Returns whether it got its results."""

        def prepare(frame: Frame) -> tuple[Frame, Prepared]:
            return frame, self.predictor.prepare(frame.photo, keeps_photo=self.keeps_photo)

        def render(finished: tuple[Frame, Prediction]) -> tuple[Frame, list[NDArray[np.uint8]]]:
            return finished[0], [RENDERINGS[kind](finished[1]) for kind in self.kinds]

        path = job.source.path
        with self._attempt(job):
            clip = read_clip(path)
            frames = self._run(
                read_frames(path, clip), prepare, render, job.source.pixel_count, clip.frame_count
            )
            with ExitStack() as stack:
                writers = [stack.enter_context(VideoWriter(item, clip)) for item in job.outputs]
                for frame, pictures in progress(frames, path.name, clip.frame_count):
                    for writer, pixels in zip(writers, pictures, strict=True):
                        writer.write(frame, pixels)
                for writer in writers:
                    writer.finish()
            return True
        return False


def predict_files(
    predictor: Predictor,
    inputs: Sequence[Path],
    out: Path,
    *,
    depth: Path | None = None,
    kinds: Sequence[str] = ("map",),
    split: str = "auto",
    overwrite: bool = False,
    report: Callable[[str], None] = print,
) -> None:
    """Write each input's `kinds` of result. Unreadable ones raise after the rest are done."""
    pipeline = _Pipeline(predictor, list(dict.fromkeys(kinds)))
    for output in pipeline.outputs:
        predictor.check_trained(output)
    planner = Planner(predictor, out, pipeline.kinds, depth, split, overwrite)
    jobs = planner.plan(inputs)
    for note in planner.notes():
        report(note)
    out.mkdir(parents=True, exist_ok=True)
    done = pipeline.pictures([job for job in jobs if not job.source.is_video])
    done += sum(pipeline.video(job) for job in jobs if job.source.is_video)
    report(f"Wrote results for {done} of {len(jobs) + len(planner.failures)} inputs to {out}")
    if failures := [*planner.failures, *pipeline.failures]:
        raise InputError("\n".join(sorted(failures)))
