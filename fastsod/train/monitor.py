"""Validation during a run: scores, sample pictures, and the best weights so far."""

from collections.abc import Callable, Sequence
from statistics import fmean

from fastsod.data.dataset import Dataset, Sample
from fastsod.data.listing import evenly_spaced
from fastsod.data.sheet import Strip, contact_sheet, sample_strip
from fastsod.evaluation.saliency import maps_of_samples, score_maps
from fastsod.inference import Predictor
from fastsod.metrics import SaliencyMetrics
from fastsod.models.weights import read_training, save_model
from fastsod.train.folder import RunFolder
from fastsod.train.journal import Journal
from fastsod.train.learner import Learner
from fastsod.train.sources import Sources

PICTURE_COUNT = 4


def _strip(predictor: Predictor, sample: Sample) -> Strip:
    model, maps = predictor.model, []
    if "saliency" not in model.untrained_outputs:
        depth = sample.depth if model.reads_depth else None
        prepared = predictor.prepare(sample.image, depth, sample.reading)
        maps.append(predictor.predict([prepared])[0].saliency())
    if model.config.estimates_depth and "depth" not in model.untrained_outputs:
        maps.append(predictor.estimate_depth(sample.image))
    return sample_strip(sample, *maps)


def _score(predictor: Predictor, samples: Sequence[Sample], dataset: Dataset) -> SaliencyMetrics:
    photos = {sample.mask: sample.image for sample in samples if sample.mask}
    scored, _ = score_maps(
        list(photos),
        lambda mask: dataset.reading.mask(mask, photos[mask]),
        {"": maps_of_samples(predictor, samples)},
        dataset.name,
    )
    return scored[""]


class Monitor:
    """Every process scores its share of the images. Only the leader has a journal, and writes."""

    def __init__(
        self,
        learner: Learner,
        sources: Sources,
        folder: RunFolder,
        journal: Journal | None,
        report: Callable[[str], None],
    ) -> None:
        self.learner, self.sources, self.folder = learner, sources, folder
        self.journal, self.report = journal, report
        self.best = read_training(folder.best)[0] if folder.best.exists() else None

    def validate(self, step: int) -> dict[str, SaliencyMetrics]:
        model, processes = self.learner.result, self.learner.processes
        processes.share_statistics(model)
        predictor = Predictor(
            model, self.learner.placement.device, self.learner.placement.precision
        )
        results = {}
        for dataset in self.sources.val:
            own = dataset.samples[processes.rank :: processes.count]
            results[dataset.name] = _score(predictor, own, dataset).across_processes()
        if self.journal is not None:
            self._record(step, results, self.journal)
            shown = evenly_spaced((self.sources.val or self.sources.data)[0].samples, PICTURE_COUNT)
            strips = [_strip(predictor, sample) for sample in shown]
            self.journal.add_picture(step, contact_sheet(strips, columns=1))
        return results

    def _record(self, step: int, results: dict[str, SaliencyMetrics], journal: Journal) -> None:
        scores = {name: metrics.compute() for name, metrics in results.items()}
        for name, values in scores.items():
            journal.add_scores(step, name, values)
        if not scores:
            return
        s = fmean(values["s"] for values in scores.values())
        if self.best is None or s > self.best["s"]:
            self.best = {"step": step, "s": s}
            save_model(self.learner.result, self.folder.best, self.best)
        self.report(
            f"Step {step}: S {s:.4f}; best {self.best['s']:.4f} at step {self.best['step']}"
        )
