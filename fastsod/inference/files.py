"""Predicting for files, folders and videos. Reading, the network and writing all overlap."""

import errno
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fastsod.inference.batching import predict_each
from fastsod.inference.engine import Prepared
from fastsod.inference.jobs import Job, Planner
from fastsod.inference.predictor import Predictor
from fastsod.inference.renderings import NEED_THE_PHOTO, RENDERINGS, Prediction
from fastsod.inference.results import write_picture
from fastsod.inference.video_reading import Frame, read_clip, read_frames
from fastsod.inference.video_writing import VideoWriter
from fastsod.support.errors import InputError
from fastsod.support.processes import ALONE, Processes
from fastsod.support.progress import progress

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

    def pictures(self, jobs: Sequence[Job]) -> int:
        """Returns how many got all their results."""

        def prepare(job: Job) -> Prepared | None:
            with self._attempt(job):
                return self.predictor.prepare(
                    job.source.path, job.depth, job.reading, self.keeps_photo
                )
            return None

        def write(job: Job, prediction: Prediction) -> bool:
            with self._attempt(job):
                for output in job.outputs:
                    write_picture(
                        output, RENDERINGS[output.kind](prediction), prediction.icc_profile
                    )
                return True
            return False

        if not jobs:
            return 0
        most_pixels = max(job.source.pixel_count for job in jobs)
        written = predict_each(
            self.predictor,
            jobs,
            prepare,
            write,
            count=len(jobs),
            most_pixels=most_pixels,
            outputs=self.outputs,
        )
        return sum(progress(written, "Predicting", len(jobs)))

    def video(self, job: Job) -> bool:
        """Returns whether it got its results."""

        def prepare(frame: Frame) -> Prepared:
            return self.predictor.prepare(frame.photo, keeps_photo=self.keeps_photo)

        def render(frame: Frame, prediction: Prediction) -> tuple[Frame, list[NDArray[np.uint8]]]:
            return frame, [RENDERINGS[kind](prediction) for kind in self.kinds]

        path = job.source.path
        with self._attempt(job):
            clip = read_clip(path)
            frames = predict_each(
                self.predictor,
                read_frames(path, clip),
                prepare,
                render,
                count=clip.frame_count,
                most_pixels=job.source.pixel_count,
                outputs=self.outputs,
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
    processes: Processes = ALONE,
) -> None:
    """Write each input's `kinds` of result. Unreadable ones raise after the rest are done."""
    pipeline = _Pipeline(predictor, list(dict.fromkeys(kinds)))
    for output in pipeline.outputs:
        predictor.check_trained(output)
    planner = Planner(predictor, out, pipeline.kinds, depth, split, overwrite)
    jobs = planner.plan(inputs)
    for note in planner.notes() if processes.leads else ():
        report(note)
    processes.wait()  # All must have found their inputs before any result appears.
    out.mkdir(parents=True, exist_ok=True)
    own = processes.share(jobs)
    done = pipeline.pictures([job for job in own if not job.source.is_video])
    done += sum(pipeline.video(job) for job in own if job.source.is_video)
    counts, failed = zip(*processes.gather((done, pipeline.failures)), strict=True)
    if not processes.leads:
        return
    total = len(jobs) + len(planner.failures)
    report(f"Wrote results for {sum(counts)} of {total} inputs to {out}")
    if failures := [*planner.failures, *(line for lines in failed for line in lines)]:
        raise InputError("\n".join(sorted(failures)))
