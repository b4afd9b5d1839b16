"""One stage of training, from its settings to its final scores."""

from collections.abc import Callable
from dataclasses import asdict, fields, replace

import torch

from fastsod.data.demo import write_demo
from fastsod.evaluation import Table, as_text
from fastsod.evaluation.selection import EvalJob
from fastsod.models import Network, Outputs, load_model
from fastsod.models.network import ModelConfig
from fastsod.models.presets import at_size, build_model, preset_config
from fastsod.models.weights import read_config
from fastsod.ops.dispatch import describe_backend
from fastsod.support.errors import InputError
from fastsod.support.files import json_text, write_atomically
from fastsod.support.weight_paths import file_digest
from fastsod.train.checkpoint import Position, restore_checkpoint
from fastsod.train.config import DEMO, TrainConfig
from fastsod.train.folder import RunFolder
from fastsod.train.loop import Loop, is_finished
from fastsod.train.processes import Processes
from fastsod.train.sources import open_sources
from fastsod.train.trainer import Trainer
from fastsod.train.updates import OUTPUT_TAUGHT, plan_updates

DEFAULT_MODEL = "dmsf-lite"


def choose_architecture(config: TrainConfig, stored: ModelConfig | None = None) -> ModelConfig:
    """The named model's, or that of the weights to start from, which may be `stored` later."""
    if config.init is None:
        return preset_config(config.model or DEFAULT_MODEL, config.backbone, config.image_size)
    stored = stored or read_config(config.init)
    asked = replace(stored, backbone=config.backbone or stored.backbone)
    if config.model is not None:
        imported = [item.name for item in fields(stored) if item.metadata.get("of_the_weights")]
        asked = preset_config(config.model, asked.backbone, stored.image_size)
        asked = replace(
            asked, **{key: getattr(stored, key) for key in imported if hasattr(asked, key)}
        )
    if asked != stored:
        raise InputError(
            f"{config.init} holds another network than {config.model or 'one'} on "
            f"{asked.backbone}; --init brings its own, so leave out --model and --backbone"
        )
    return at_size(stored, config.image_size or stored.image_size)


def _starting_model(
    config: TrainConfig, architecture: ModelConfig, folder: RunFolder, resumes: bool
) -> tuple[Network, str]:
    if resumes:
        return load_model(folder.checkpoint), str(folder.checkpoint)
    if config.init is not None:
        model = load_model(config.init, architecture)
        model.provenance = model.provenance.extended(parents=[file_digest(config.init)])
        return model, config.init
    torch.manual_seed(config.seed)
    model = build_model(architecture, bool(config.pretrained))
    model.untrained_outputs = set(Outputs._fields if architecture.estimates_depth else ["saliency"])
    return model, "ImageNet weights" if config.pretrained else "scratch"


def prepare_run(
    config: TrainConfig,
    folder: RunFolder,
    resumes: bool,
    processes: Processes,
    report: Callable[[str], None],
) -> Loop:
    """Check and load everything. Nothing is written but the demo's scenes."""
    placement = processes.place(config.device, config.precision)
    kernels = describe_backend(placement.device)
    architecture = read_config(folder.checkpoint) if resumes else choose_architecture(config)
    if DEMO in config.data and not resumes:
        if processes.leads:
            write_demo(folder.demo)
        processes.wait()
    sources = open_sources(config, architecture.reads_depth, folder.demo)
    for purpose, datasets in (("Training on", sources.data), ("Validating on", sources.val)):
        for dataset in datasets:
            report(f"{purpose} {dataset.describe()}")
    for note in sources.notes:
        report(note)

    model, origin = _starting_model(config, architecture, folder, resumes)
    model.provenance = model.provenance.extended(config.terms, (), sources.hashes(sources.data))
    updates = plan_updates(sources.samples(), model, config, placement.device, processes)
    model.untrained_outputs -= {OUTPUT_TAUGHT[name] for item in updates for name in item.losses}
    if "saliency" in model.untrained_outputs:
        if sources.val:
            raise InputError("without masks to learn from, there is no saliency for --val to score")
        report("No dataset has masks, so these weights will estimate depth but not saliency.")
    val_count = sum(len(dataset.samples) for dataset in sources.val)

    order = updates[-1].batches.order
    config = replace(
        config.fitted_to(len(order.masked) + len(order.depth_only), val_count),
        model=config.model or (None if config.init else DEFAULT_MODEL),
        backbone=architecture.backbone,
        image_size=architecture.image_size,
        device=placement.device.type if config.device == "auto" else config.device,
        precision=placement.precision,
    )
    torch.backends.cudnn.benchmark = True  # Every step has the same shapes.
    trainer, position = Trainer(model, config, placement, processes), Position()
    if resumes:
        position = restore_checkpoint(trainer, sources.fingerprint(), folder.checkpoint)
        origin = f"step {position.step} of {origin}"
    side, name = architecture.image_size, config.model or "The network"
    report(f"{name} on {config.backbone} from {origin}, {side}×{side}")
    where = f"{processes.count} processes" if processes.count > 1 else placement.device
    report(f"Batches of {config.batch_size} on {where} in {placement.precision} with {kernels}")
    return Loop(trainer, updates, sources, folder, position)


def has_steps_left(loop: Loop) -> bool:
    return not is_finished(loop.config, loop.position)


def finish_run(loop: Loop, report: Callable[[str], None]) -> None:
    """Train to the end, and leave the scores of the last weights."""
    if not has_steps_left(loop):
        report(
            f"The run has taken {loop.position.step} steps already; its settings stay as they are"
        )
    elif loop.processes.leads:
        loop.folder.write_settings(asdict(loop.config))
    results = loop.run(report)
    report(f"Trained for {loop.position.step} steps; the run is in {loop.folder.home}")
    if results and loop.processes.leads:
        scores = {name: item.compute() for name, item in results.items()}
        write_atomically(loop.folder.scores, json_text(scores).encode())
    for dataset in loop.sources.val:
        seen = loop.trainer.model.provenance.count_seen(loop.sources.hashes([dataset]))
        job = EvalJob(trained_on={"": seen} if seen else {})
        table = Table(dataset.name, {"": results[dataset.name]}, job=job)
        report(f"\n{as_text([table], titled=True)}")
    loop.processes.wait()
