"""Predicting for files, folders and videos. Reading, the network and writing all overlap."""

import errno
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fastsod.inference.batching import PIXELS_IN_FLIGHT, predict_each
from fastsod.inference.engine import Prepared
from fastsod.inference.jobs import Job, Planner, format_of_file
from fastsod.inference.predictor import Predictor
from fastsod.inference.renderings import NEED_THE_PHOTO, RENDERINGS, Prediction
from fastsod.inference.results import write_picture
from fastsod.inference.steadying import Steadier
from fastsod.inference.styles import PICTURE_SUFFIXES, VIDEO_FORMATS, Style
from fastsod.inference.video_reading import Frame, read_clip, read_frames
from fastsod.inference.video_writing import VideoWriter
from fastsod.support.aliases import Record
from fastsod.support.errors import InputError
from fastsod.support.processes import ALONE, Processes
from fastsod.support.progress import progress
from fastsod.support.threads import map_in_threads

FAULTS_OF_THE_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)  # which every input would meet


class _Pipeline:
    def __init__(self, predictor: Predictor, kinds: Sequence[str], style: Style) -> None:
        self.predictor, self.kinds, self.style = predictor, kinds, style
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
                    pixels = RENDERINGS[output.kind](prediction, self.style)
                    write_picture(output, pixels, prediction.icc_profile)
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

        def steadied(pair: tuple[Frame, Prediction]) -> tuple[Frame, Prediction]:
            pair[1].steady(steadier)
            return pair

        def render(pair: tuple[Frame, Prediction]) -> tuple[Frame, list[NDArray[np.uint8]]]:
            return pair[0], [RENDERINGS[kind](pair[1], self.style) for kind in self.kinds]

        path, steadier = job.source.path, Steadier()
        with self._attempt(job):
            clip = read_clip(path)
            predicted = predict_each(
                self.predictor,
                read_frames(path, clip),
                prepare,
                lambda frame, prediction: (frame, prediction),
                count=clip.frame_count,
                most_pixels=job.source.pixel_count,
                outputs=self.outputs,
            )
            # Steadying needs the frames in order, so it comes between two stages of threads.
            threads = min(
                self.predictor.threads, max(1, PIXELS_IN_FLIGHT // job.source.pixel_count)
            )
            frames = map_in_threads(render, map(steadied, predicted), 1, threads)
            with ExitStack() as stack:
                writers = [stack.enter_context(VideoWriter(item, clip)) for item in job.outputs]
                for frame, pictures in progress(frames, path.name, clip.frame_count):
                    for writer, pixels in zip(writers, pictures, strict=True):
                        writer.write(frame, pixels)
                for writer in writers:
                    writer.finish()
            return True
        return False


def _with_formats(style: Style, formats: Sequence[str], out: Path) -> Style:
    """One format may be named for pictures, and one for videos. A file's name counts as one."""
    named = {*formats, format_of_file(out)}
    for setting, choices in (("picture_format", PICTURE_SUFFIXES), ("video_format", VIDEO_FORMATS)):
        if len(chosen := [name for name in choices if name in named]) > 1:
            raise InputError(f"--format and --out ask for both {' and '.join(chosen)}; choose one")
        changes: Record = {setting: chosen[0]} if chosen else {}
        style = replace(style, **changes)
    return style


def predict_files(
    predictor: Predictor,
    inputs: Sequence[Path],
    out: Path,
    *,
    depth: Path | None = None,
    kinds: Sequence[str] = ("map",),
    split: str = "auto",
    overwrite: bool = False,
    style: Style | None = None,
    formats: Sequence[str] = (),
    report: Callable[[str], None] = print,
    processes: Processes = ALONE,
) -> None:
    """Write each input's `kinds` of result. Unreadable ones raise after the rest are done."""
    style = _with_formats(style or Style(), formats, out)
    style.check_fits(kinds)
    pipeline = _Pipeline(predictor, list(dict.fromkeys(kinds)), style)
    for output in pipeline.outputs:
        predictor.check_trained(output)
    planner = Planner(predictor, out, pipeline.kinds, depth, split, overwrite, style)
    jobs = planner.plan(inputs)
    for note in planner.notes() if processes.leads else ():
        report(note)
    processes.wait()  # All must have found their inputs before any result appears.
    (out.parent if planner.out_format else out).mkdir(parents=True, exist_ok=True)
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
