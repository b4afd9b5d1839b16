"""A training run from start to finish: its data, its folder and its final scores."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path

import torch

import fastsod
from fastsod.data.batches import Batches
from fastsod.data.dataset import Dataset, open_dataset
from fastsod.data.demo import write_demo
from fastsod.device import Placement
from fastsod.errors import InputError
from fastsod.files import write_json
from fastsod.inference import Predictor
from fastsod.inference.validation import score_dataset
from fastsod.metrics import format_scores
from fastsod.models.presets import ARCHITECTURES, build_model, preset_config
from fastsod.ops.dispatch import describe_backend
from fastsod.train.config import DEMO, TrainConfig
from fastsod.train.loop import fit


@contextmanager
def _new_run_folder(folder: Path) -> Iterator[None]:
    """Claim an empty folder. If set-up fails, empty it again so that a retry can have it."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(
            f"{folder} already exists and is not an empty folder; choose another --out"
        )
    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield
    except BaseException:
        shutil.rmtree(folder / DEMO, ignore_errors=True)
        raise


def _open_datasets(config: TrainConfig, reads_depth: bool) -> tuple[list[Dataset], list[Dataset]]:
    """The training sets and the validation sets."""
    data, val = ([Path(name) for name in names] for names in (config.data, config.val))
    polarities = list(config.polarities())
    if DEMO in config.data:
        data[config.data.index(DEMO)], test = write_demo(config.out / DEMO)
        val.append(test)
        polarities.append("auto")
    datasets = []
    for index, (folder, near) in enumerate(zip([*data, *val], polarities, strict=True)):
        is_training = index < len(data)
        dataset = open_dataset(folder, near, with_depth=reads_depth or is_training)
        if reads_depth and not (dataset.has_masks and dataset.has_depth):
            raise InputError(f"{config.model} needs both masks and depth, but {folder} lacks one")
        if not is_training and not dataset.has_masks:
            raise InputError(f"--val {folder} has no masks to score against")
        datasets.append(dataset)
    return datasets[: len(data)], datasets[len(data) :]


def train(config: TrainConfig, report: Callable[[str], None] = print) -> None:
    """Train a network into the run folder `config.out`, and score it on the validation sets."""
    config = config.with_defaults()
    placement = Placement.choose(config.device, config.precision)
    kernels = describe_backend(placement.device)
    architecture = preset_config(config.model, config.backbone, config.image_size)
    with _new_run_folder(config.out):
        data, val = _open_datasets(config, ARCHITECTURES[architecture.architecture].reads_depth)
        for dataset in (*data, *(dataset for dataset in val if dataset.has_depth)):
            report(dataset.describe())
        if not any(dataset.has_masks for dataset in data):
            report("No dataset has masks, so only depth is learnt and saliency maps will be noise.")
        torch.manual_seed(config.seed)
        torch.backends.cudnn.benchmark = True  # Every step has the same shapes.
        model = build_model(architecture, bool(config.pretrained)).to(placement.device)
        samples = [sample for dataset in data for sample in dataset.samples]
        side, device = architecture.image_size, placement.device
        batches = Batches(samples, config.batch_size, side, model.resampling, config.seed, device)

    config = replace(
        config.with_default_length(len(samples)),
        backbone=architecture.backbone,
        image_size=side,
        device=str(device),
        precision=placement.precision,
    )
    versions = {"fastsod": fastsod.__version__, "torch": torch.__version__}
    write_json(config.out / "config.json", asdict(config) | {"versions": versions})
    start = "ImageNet weights" if config.pretrained else "scratch"
    report(f"{config.model} on {config.backbone} from {start}, {side}×{side}")
    report(f"Training on {device} in {placement.precision} with {kernels}")
    steps = fit(model, batches, config, placement)
    report(f"Trained for {steps} steps; the run is in {config.out}")

    scores = {}
    for dataset in val:
        metrics = score_dataset(Predictor(config.out, device, placement.precision), dataset)
        scores[str(dataset.folder)] = metrics.compute()
        write_json(config.out / "scores.json", scores)
        report(f"\n{dataset.folder}\n{format_scores(metrics)}")
