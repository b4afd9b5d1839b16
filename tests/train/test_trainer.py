"""An update: compiled, replayed or eager, it is the same one, and it never waits for the device."""

import subprocess
import sys
from functools import partial

import pytest
import torch
from torch._dynamo.utils import counters

import fastsod
from fastsod.data.augment import Augmentation
from fastsod.data.batches import Batch
from fastsod.ops.placement import Placement
from fastsod.support.errors import FallbackWarning
from fastsod.support.processes import Processes
from fastsod.train.config import TrainConfig
from fastsod.train.objective import LOSS_NAMES
from fastsod.train.optimiser import schedule
from fastsod.train.trainer import Trainer, is_worth_compiling
from tests.backends import needs_gpu

DEVICES = ["cpu", pytest.param("cuda:0", marks=needs_gpu)]


def config_of(**settings):
    usual = {"data": "none", "pretrained": False, "batch_size": 4, "steps": 9}
    return TrainConfig.of(usual | {"saliency_loss": ["bce", "structure"]} | settings)


def trainer_of(name="dmsf-lite", device="cpu", precision="fp32", **settings):
    torch.manual_seed(0)
    model = fastsod.create_model(name, pretrained_backbone=False, image_size=64)
    placement = Placement(torch.device(device), precision)
    return Trainer(model, config_of(**settings), placement, Processes())


def batch_of(step, device="cpu"):
    image, depth = (
        torch.rand(4, 4, 64, 64, generator=torch.manual_seed(step)).to(device).split(3, 1)
    )
    return Batch(image, (image[:, :1] > 0.6).float(), depth, depth > 0.1, step)


def losses_of(trainer, steps):
    losses = []
    for step in range(steps):
        schedule(trainer.optimiser, trainer.config, (step + 0.5) / steps)
        losses.append(trainer.update([batch_of(step, trainer.placement.device)], LOSS_NAMES))
    return torch.stack(losses).cpu()


@pytest.mark.parametrize("name", ["dmsf-sharp", "wgi-lite"])
def test_the_compiled_step_has_no_graph_break_and_gives_the_eager_losses(name, monkeypatch):
    def whole(function, options, compile=torch.compile, **others):
        return compile(function, fullgraph=True, backend="aot_eager", **others)

    monkeypatch.setattr(torch, "compile", whole)
    counters.clear()
    trainers = (
        trainer_of(name, compile=flag, optimiser="sgd", learning_rate=1e-4)
        for flag in (True, False)
    )
    torch.testing.assert_close(*(losses_of(item, 3) for item in trainers), rtol=1e-3, atol=0)
    assert counters["stats"]["unique_graphs"] == 2  # the network and its losses


def test_a_compiler_that_fails_leaves_the_eager_step(monkeypatch):
    def broken(function, options, compile=torch.compile, **others):
        return compile(function, backend=lambda *_: 1 / 0, **others)

    monkeypatch.setattr(torch, "compile", broken)
    with pytest.warns(FallbackWarning, match="runs uncompiled") as warned:
        losses = losses_of(trainer_of("dmsf-lite-unet", compile=True), 3)
    assert [item.category for item in warned].count(FallbackWarning) == 1
    torch.testing.assert_close(losses, losses_of(trainer_of("dmsf-lite-unet"), 3))


@pytest.mark.parametrize(
    ("settings", "device", "expected"),
    [
        ({"steps": 10**6}, "cuda", True),
        ({"steps": 10**6}, "cpu", False),
        ({"steps": 300}, "cuda", False),
        ({"steps": 10**6, "minutes": 2}, "cuda", False),
        ({"steps": None, "minutes": 600}, "cuda", True),
        ({"steps": 10**6, "compile": False}, "cuda", False),
    ],
)
def test_only_long_runs_are_compiled(settings, device, expected):
    assert is_worth_compiling(config_of(**settings), torch.device(device)) == expected


@pytest.mark.parametrize("optimiser", ["adamw", "sgd"])
@pytest.mark.parametrize("device", DEVICES)
def test_a_bad_batch_changes_no_weight(optimiser, device):
    trainer = trainer_of(device=device, optimiser=optimiser)
    losses_of(trainer, 5)
    schedule(trainer.optimiser, trainer.config, 0.5)
    before = [item.detach().clone() for item in trainer.model.parameters()]
    batch = batch_of(9, device)
    batch.mask[0, 0, 0, 0] = torch.nan
    assert trainer.update([batch], LOSS_NAMES).isnan().all()
    assert all(map(torch.equal, before, trainer.model.parameters()))


@needs_gpu
@pytest.mark.parametrize(
    ("name", "precision", "settings"),
    [
        ("dmsf-sharp", "fp32", {"optimiser": "sgd"}),
        ("dmsf-lite", "fp16", {}),
        ("wgi-lite", "bf16", {}),
    ],
    ids=str,
)
def test_replayed_gpu_updates_are_the_eager_ones_and_never_wait(name, precision, settings):
    make = partial(
        trainer_of, name, "cuda:0", precision, learning_rate=1e-3, average=0.9, **settings
    )
    replayed, eager = make(), make(compile=False)
    torch.testing.assert_close(losses_of(replayed, 9), losses_of(eager, 9), rtol=0.03, atol=0)
    assert len(replayed.run_update.recordings) == 1
    batch = batch_of(0, "cuda")
    augment = Augmentation(1.3, 10, True, 0.3, 0.9, 0, 0, 0.9, 0.9, 0.9, 0.9)
    torch.cuda.set_sync_debug_mode("error")
    try:
        augment({"image": batch.image, "mask": batch.mask}, seed=0)
        for trainer in (replayed, eager):
            schedule(trainer.optimiser, trainer.config, 0.5)
            trainer.update([batch], LOSS_NAMES)
            trainer.average(10)
    finally:
        torch.cuda.set_sync_debug_mode("default")


TWO_PROCESSES = """
import sys, torch
from fastsod.train import train
folder, rank = sys.argv[1], int(sys.argv[2])
torch.distributed.init_process_group("gloo", f"file://{folder}/group", rank=rank, world_size=2)
network = {"model": "dmsf-lite-depth", "backbone": "test_resnet", "image_size": 64}
train(f"{folder}/run", data="demo", steps=60, device="cuda:0", compile=True, **network)
"""


@needs_gpu
def test_two_processes_learn_with_compiled_gpu_graphs(tmp_path):
    command = [sys.executable, "-W", "always", "-c", TWO_PROCESSES, tmp_path]
    options = {"stderr": subprocess.STDOUT, "stdout": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen([*command, str(rank)], **options) for rank in (0, 1)]
    said = "".join(process.communicate()[0] for process in processes)
    assert [process.returncode for process in processes] == [0, 0], said
    assert "FallbackWarning" not in said
    assert "skipping cudagraphs" not in said
    rows = (tmp_path / "run/log.csv").read_text().splitlines()
    assert float(rows[-1].split(",")[2]) < float(rows[1].split(",")[2]) / 2
