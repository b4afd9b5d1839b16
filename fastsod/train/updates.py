"""The updates that make a step: one on all the data, or one on depth and then one on masks."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch

from fastsod.data.augment import Augmentation
from fastsod.data.batches import Batches
from fastsod.data.dataset import Sample
from fastsod.data.order import SampleOrder
from fastsod.data.store import Store
from fastsod.models import Network
from fastsod.models.network import ModelConfig
from fastsod.support.errors import InputError
from fastsod.support.host import usable_memory
from fastsod.support.processes import Processes
from fastsod.train.config import TrainConfig

LARGEST_DEFAULT_CACHE = 8e9
OUTPUT_TAUGHT = {"saliency": "saliency", "ranking": "depth", "depth_l2": "depth"}


class Update(NamedTuple):
    losses: tuple[str, ...]
    batches: Batches


def _useful(samples: Sequence[Sample], losses: Sequence[str], model: ModelConfig) -> list[Sample]:
    """The samples that `losses` can learn from, without the labels that they do not read."""
    taught = {OUTPUT_TAUGHT[name] for name in losses}
    if "depth" not in taught and not model.reads_depth:
        samples = [replace(sample, depth=None) if sample.depth else sample for sample in samples]
    if "saliency" not in taught:
        samples = [replace(sample, mask=None, teacher=None) for sample in samples]
    return [sample for sample in samples if sample.has_saliency or sample.depth]


def _lessons(
    samples: Sequence[Sample], model: ModelConfig, config: TrainConfig
) -> list[tuple[tuple[str, ...], list[Sample]]]:
    """Each update's losses, and the samples that it draws from."""
    has_labels = {
        "saliency": any(sample.has_saliency for sample in samples),
        "depth": model.estimates_depth and any(sample.depth for sample in samples),
    }
    losses = tuple(name for name in config.losses if has_labels[OUTPUT_TAUGHT[name]])
    if not losses:
        raise InputError(
            f"{config.model_title} has nothing to learn from this data with the losses "
            f"{', '.join(config.losses)}; add a --data folder with masks"
        )
    groups: list[tuple[str, ...]] = [losses]
    if config.alternate and model.estimates_depth:
        groups = [
            tuple(name for name in losses if OUTPUT_TAUGHT[name] == output)
            for output in ("depth", "saliency")
        ]
        if not all(groups):
            raise InputError(
                "alternating updates need both --data with depth and --data with masks"
            )
    return [(group, _useful(samples, group, model)) for group in groups]


def _cache_bytes(config: TrainConfig, processes: Processes) -> float:
    if config.cache_gb is not None:
        return config.cache_gb * 1e9
    return min(LARGEST_DEFAULT_CACHE, usable_memory() / 4 / processes.count_here)


def plan_orders(
    samples: Sequence[Sample], model: ModelConfig, config: TrainConfig, processes: Processes
) -> list[tuple[tuple[str, ...], SampleOrder]]:
    """Each update's losses and order of samples. Raises if the data do not suit the recipe."""
    if (config.depth_dropout or config.depth_noise) and not model.reads_depth:
        raise InputError(
            f"depth dropout and noise are for networks that read depth, and {config.model_title} "
            "does not"
        )
    lessons = _lessons(samples, model, config)
    orders = [
        SampleOrder(pool, config.batch_size, (config.seed, index))
        for index, (_, pool) in enumerate(lessons)
    ]
    part_count = processes.count * config.accumulate
    # If any part has a mask, all must, so that every process runs the same layers.
    if (most := min(order.masked_count or order.depth_only_count for order in orders)) < part_count:
        raise InputError(
            f"a --batch-size of {config.batch_size} can be dealt into {most} parts at most, but "
            f"{processes.count} processes with --accumulate {config.accumulate} need {part_count}"
        )
    return [(losses, order) for (losses, _), order in zip(lessons, orders, strict=True)]


def plan_updates(
    orders: Sequence[tuple[tuple[str, ...], SampleOrder]],
    model: Network,
    config: TrainConfig,
    device: torch.device,
    processes: Processes,
) -> list[Update]:
    """Decode what fits in memory, and give each update its batches."""
    side, part_count = model.config.image_size, processes.count * config.accumulate
    wanted = [sample for _, order in orders for sample in (*order.masked, *order.depth_only)]
    store = Store(
        wanted, round(side * config.zoom), model.resampling, _cache_bytes(config, processes)
    )
    augmentation = Augmentation(*(getattr(config, name) for name in Augmentation._fields))
    parts = range(processes.rank, part_count, processes.count)
    return [
        Update(
            losses,
            Batches(order, store, augmentation, side, device, parts, part_count, model.reads_depth),
        )
        for losses, order in orders
    ]
