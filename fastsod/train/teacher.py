"""Distillation. The teacher sees each photo once, and its map is then augmented like a mask."""

from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from fastsod.data.dataset import Sample
from fastsod.inference import Predictor
from fastsod.inference.batching import predict_each, prepare_sample
from fastsod.inference.renderings import Prediction
from fastsod.ops.placement import Placement
from fastsod.support.errors import InputError, name_some
from fastsod.support.files import replacing
from fastsod.support.pixels import quantise
from fastsod.support.processes import Processes
from fastsod.support.progress import progress
from fastsod.train.config import TrainConfig


def open_teacher(config: TrainConfig, placement: Placement) -> Predictor:
    where = (placement.device, placement.precision)
    teacher = Predictor(config.teacher, *where, model=config.teacher_model)
    teacher.check_trained("saliency")
    return teacher


def write_maps(teacher: Predictor, samples: Sequence[Sample], processes: Processes) -> None:
    """Those that are not there yet, each at the size that the teacher gives."""
    if teacher.facts.reads_depth and (lacking := [s.image for s in samples if s.depth is None]):
        raise InputError(f"the teacher reads depth, and there is none for {name_some(lacking, 3)}")
    by_path = {sample.teacher.path: sample for sample in samples if sample.teacher}
    own = [path for path in processes.share(list(by_path)) if not path.exists()]

    def write(path: Path, prediction: Prediction) -> None:
        path.parent.mkdir(exist_ok=True)
        levels = quantise(prediction.small_saliency())
        with replacing(path) as file:
            Image.fromarray(levels).save(file, "png", compress_level=1)

    if own:
        written = predict_each(
            teacher, own, lambda path: prepare_sample(teacher, by_path[path]), write, count=len(own)
        )
        list(progress(written, "Asking the teacher", len(own)))
    processes.wait()
