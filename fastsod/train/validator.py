"""Validation during a run: scores, sample pictures, and the best weights so far."""

from collections.abc import Callable
from statistics import fmean

from torch import distributed

from fastsod.data.dataset import Dataset, Sample
from fastsod.data.listing import evenly_spaced
from fastsod.data.sheet import Strip, contact_sheet, sample_strip
from fastsod.evaluation.saliency import maps_of_samples, score_maps
from fastsod.inference import Predictor
from fastsod.inference.batching import prepare_sample
from fastsod.metrics import SaliencyMetrics
from fastsod.models.weights import read_training, save_model
from fastsod.support.processes import Processes
from fastsod.train.folder import RunFolder
from fastsod.train.logger import Logger
from fastsod.train.sources import Sources
from fastsod.train.trainer import Trainer

PICTURE_COUNT = 4


def _strip(predictor: Predictor, sample: Sample) -> Strip:
    model, maps = predictor.model, []
    if "saliency" not in model.untrained_outputs:
        maps.append(predictor.predict([prepare_sample(predictor, sample)])[0].saliency())
    if model.config.estimates_depth and "depth" not in model.untrained_outputs:
        maps.append(predictor.estimate_depth(sample.image))
    return sample_strip(sample, *maps)


def _score(predictor: Predictor, dataset: Dataset, processes: Processes) -> SaliencyMetrics:
    samples = dataset.samples
    photos = {sample.mask: sample.image for sample in samples if sample.mask}
    scored, _ = score_maps(
        list(photos),
        lambda mask: dataset.reading.mask(mask, photos[mask]),
        {"": maps_of_samples(predictor, samples)},
        dataset.name,
        processes,
    )
    return scored[""]


class Validator:
    """Every process scores its share of the images. Only the leader has a logger, and writes."""

    def __init__(
        self,
        trainer: Trainer,
        sources: Sources,
        folder: RunFolder,
        logger: Logger | None,
        report: Callable[[str], None],
    ) -> None:
        self.trainer, self.sources, self.folder = trainer, sources, folder
        self.logger, self.report = logger, report
        self.best = read_training(folder.best)[0] if folder.best.exists() else None

    def validate(self, step: int) -> dict[str, SaliencyMetrics]:
        model, processes = self.trainer.result, self.trainer.processes
        for buffer in model.buffers() if processes.count > 1 else ():
            distributed.broadcast(buffer, src=0)  # The leader's statistics are the ones saved.
        predictor = Predictor(
            model, self.trainer.placement.device, self.trainer.placement.precision
        )
        results = {item.name: _score(predictor, item, processes) for item in self.sources.val}
        if self.logger is not None:
            self._record(step, results, self.logger)
            shown = evenly_spaced((self.sources.val or self.sources.data)[0].samples, PICTURE_COUNT)
            strips = [_strip(predictor, sample) for sample in shown]
            self.logger.add_picture(step, contact_sheet(strips, columns=1))
        return results

    def compare_with_start(self, results: dict[str, SaliencyMetrics]) -> None:
        """Say what fine-tuning has changed, and which file to use if it has not helped."""
        before = {} if self.logger is None else self.logger.scores_at_start()
        for name in (name for name in results if name in before):
            old, new = before[name], results[name].compute()
            self.report(
                f"Before and after, on {name}: S {old['s']:.4f} → {new['s']:.4f}, "
                f"MAE {old['mae']:.4f} → {new['mae']:.4f}"
            )
        if before and self.best is not None and self.best["step"] == 0:
            self.report(
                f"No step scored above the start, so {self.folder.best.name} holds the weights "
                "that the run began with"
            )

    def _record(self, step: int, results: dict[str, SaliencyMetrics], logger: Logger) -> None:
        scores = {name: metrics.compute() for name, metrics in results.items()}
        for name, values in scores.items():
            logger.add_scores(step, name, values)
        if not scores:
            return
        s = fmean(values["s"] for values in scores.values())
        if self.best is None or s > self.best["s"]:
            self.best = {"step": step, "s": s}
            save_model(self.trainer.result, self.folder.best, self.best)
        self.report(
            f"Step {step}: S {s:.4f}; best {self.best['s']:.4f} at step {self.best['step']}"
        )
