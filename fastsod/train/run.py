"""One stage of training, from its settings to its final scores."""

from collections.abc import Callable
from dataclasses import replace

import torch

from fastsod.data.demo import write_demo
from fastsod.evaluation import Table, as_text
from fastsod.evaluation.selection import EvalJob
from fastsod.models.weights import read_config
from fastsod.ops.dispatch import describe_backend
from fastsod.ops.placement import Placement
from fastsod.support.errors import InputError
from fastsod.support.files import json_text, write_atomically
from fastsod.support.processes import Processes
from fastsod.train.checkpoint import Position, restore_checkpoint
from fastsod.train.config import DEMO, TrainConfig
from fastsod.train.folder import RunFolder
from fastsod.train.generators import seed_generators
from fastsod.train.loop import Loop, is_finished
from fastsod.train.optimiser import freeze_statistics
from fastsod.train.sources import open_sources
from fastsod.train.starting_model import (
    DEFAULT_MODEL,
    choose_architecture,
    recipe_to_inherit,
    starting_model,
)
from fastsod.train.teacher import open_teacher, write_maps
from fastsod.train.trainer import Trainer
from fastsod.train.updates import OUTPUT_TAUGHT, plan_orders, plan_updates


def prepare_run(
    config: TrainConfig,
    folder: RunFolder,
    resumes: bool,
    processes: Processes,
    report: Callable[[str], None],
) -> Loop:
    """Check and load everything. Nothing is written but the demo's scenes and a teacher's maps."""
    placement = Placement.choose(processes.own_device(config.device), config.precision)
    kernels = describe_backend(placement.device)
    architecture = read_config(folder.checkpoint) if resumes else choose_architecture(config)
    teacher = None if config.teacher is None else open_teacher(config, placement)
    if DEMO in config.data and not resumes:
        if processes.leads:
            write_demo(folder.demo)
        processes.wait()
    sources = open_sources(config, architecture.reads_depth, folder)
    for purpose, datasets in (("Training on", sources.data), ("Validating on", sources.val)):
        for dataset in datasets:
            report(f"{purpose} {dataset.describe()}")
    for note in sources.notes:
        report(note)

    seed_generators(config.seed, torch.device("cpu"))
    model, origin = starting_model(config, architecture, folder.checkpoint if resumes else None)
    model.recipe = recipe_to_inherit(config)
    orders = plan_orders(sources.samples(), architecture, config, processes)
    if teacher is not None:
        write_maps(teacher, sources.samples(), processes)
        taught = teacher.facts.provenance
        parents = [] if resumes else [sources.teacher_digest]
        model.provenance = model.provenance.extended(taught.terms, parents, taught.photo_hashes)
    model.provenance = model.provenance.extended(config.terms, (), sources.hashes(sources.data))
    updates = plan_updates(orders, model, config, placement.device, processes)
    model.untrained_outputs -= {OUTPUT_TAUGHT[name] for item in updates for name in item.losses}
    if "saliency" in model.untrained_outputs:
        if sources.val:
            raise InputError("without masks to learn from, there is no saliency for --val to score")
        report("No dataset has masks, so these weights will estimate depth but not saliency.")
    val_count = sum(len(dataset.samples) for dataset in sources.val)

    order = updates[-1].batches.order
    image_count = len(order.masked) + len(order.depth_only)
    config = replace(
        config.fitted_to(image_count, order.steps_a_pass, val_count),
        model=DEFAULT_MODEL if config.model is None and not config.init else config.model,
        backbone=config.backbone or architecture.backbone or None,
        image_size=architecture.image_size,
        device=placement.device.type if config.device == "auto" else config.device,
        precision=placement.precision,
    )
    freeze_statistics(model.train(), config, image_count)
    with placement.as_current():
        trainer, position = Trainer(model, config, placement, processes), Position()
    if resumes:
        position = restore_checkpoint(trainer, sources.fingerprint(), folder.checkpoint)
        origin = f"step {position.step} of {origin}"
    side, name = (
        architecture.image_size,
        "The network" if config.model is None else config.model_title,
    )
    report(f"{name}{f' on {config.backbone}' * bool(config.backbone)} from {origin}, {side}×{side}")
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
        loop.folder.write_settings(vars(loop.config))
    with loop.trainer.placement.as_current():
        results = loop.run(report)
    report(f"Trained for {loop.position.step} steps; the run is in {loop.folder.home}")
    if loop.processes.leads:
        loop.folder.delete_teacher_maps()
    if results and loop.processes.leads:
        scores = {name: item.compute() for name, item in results.items()}
        write_atomically(loop.folder.scores, json_text(scores).encode())
    for dataset in loop.sources.val:
        seen = loop.trainer.model.provenance.count_seen(loop.sources.hashes([dataset]))
        job = EvalJob(trained_on={"": seen} if seen else {})
        table = Table(dataset.name, {"": results[dataset.name]}, job=job)
        report(f"\n{as_text([table], titled=True)}")
    loop.processes.wait()
