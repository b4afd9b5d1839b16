"""From a recipe and options to a run: new, resumed or replaced, in one stage or several."""

import shlex
import shutil
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from fastsod.models.weights import read_config
from fastsod.ops.placement import Placement
from fastsod.recipes import LENGTHS, overlaid, read_recipe
from fastsod.support.aliases import Record
from fastsod.support.errors import InputError, StoppedError
from fastsod.support.files import write_atomically
from fastsod.support.processes import Processes, joined
from fastsod.support.user_code import identity
from fastsod.train import replacement
from fastsod.train.config import DEMO, NAMING_CODE, TrainConfig, checked
from fastsod.train.folder import RunFolder
from fastsod.train.generators import restoring_generators
from fastsod.train.loop import Loop
from fastsod.train.run import finish_run, has_steps_left, prepare_run
from fastsod.train.sources import open_sources
from fastsod.train.starting_model import choose_architecture, for_fine_tuning
from fastsod.train.updates import plan_orders

Settings = Record
Report = Callable[[str], None]

# What a resumed run may be given anew. The data are checked by their fingerprint instead.
OF_THE_DATA = {
    *("data", "val", "split", "image_folder", "mask_folder", "depth_folder"),
    *("depth_near", "mask_encoding", "label_orientation", "allow_overlap", "teacher"),
}
OF_THE_STEPS = {
    *("steps", "epochs", "minutes", "val_every", "save_every"),
    *("device", "precision", "compile", "accumulate", "sync_batch_norm", "cache_gb"),
}


def _say_nothing(_: str) -> None:
    """The report of a process that does not lead."""


def checked_recipe(settings: Mapping[str, Any]) -> Settings:
    own = checked({name: value for name, value in settings.items() if name != "stages"})
    if "stages" not in settings:
        return own
    if not isinstance(settings["stages"], list) or not settings["stages"]:
        raise InputError("stages must be a list of tables: [[stages]]")
    return own | {"stages": [checked(stage) for stage in settings["stages"]]}


def _stages(settings: Settings) -> list[Settings]:
    common = {name: value for name, value in settings.items() if name != "stages"}
    return [overlaid(stage, common) for stage in settings.get("stages", [{}])]


def _current_stage(folder: RunFolder) -> int:
    begun = (index for index, stage in enumerate(folder.stages()) if stage.checkpoint.exists())
    return max(begun, default=0)


def _fixed_part(name: str, value: Any) -> Any:
    if value is None:
        return None
    if name in NAMING_CODE:
        return list(map(identity, value)) if isinstance(value, tuple) else identity(value)
    if name != "stages":
        return value
    return [
        {key: _fixed_part(key, stage[key]) for key in stage.keys() - OF_THE_STEPS}
        for stage in value
    ]


def _continued(folder: RunFolder, asked: Settings) -> Settings:
    """The settings of the run in `folder`, with the changes that leave it the same run."""
    stored = checked_recipe(folder.read_settings())
    if not folder.has_checkpoint():
        if folder.weights.exists():
            raise InputError(
                f"{folder.path} has weights but no {folder.checkpoint.name} to resume from; "
                "start a new run from it with --init"
            )
        return overlaid(stored, asked)
    # The checkpoint takes the place of --init, and the record of where the run began must stay.
    spent = ("init", "backbone_weights")
    asked = {name: value for name, value in asked.items() if name not in spent}
    actual = checked(read_recipe("default")) | stored
    for name in sorted(asked.keys() - OF_THE_DATA - OF_THE_STEPS):
        now, then = (_fixed_part(name, table.get(name)) for table in (asked, actual))
        if now != then:
            raise InputError(
                f"{folder.path} has {name} = {then}, not {now}; resume "
                "without changing that, or start a new run from it with --init"
            )
    settings = overlaid(stored, {name: value for name, value in asked.items() if name != "stages"})
    # Stages that are over do not get the changes, so each stage must record its own.
    for name in asked.keys() & OF_THE_STEPS if (current := _current_stage(folder)) else ():
        if asked[name] != stored.get(name):
            for index, stage in enumerate(settings["stages"]):
                source = asked if index >= current else stored
                names = source.keys() & (LENGTHS if name in LENGTHS else {name})
                settings["stages"][index] = overlaid(stage, {key: source[key] for key in names})
            del settings[name]
    return settings


@dataclass(frozen=True)
class _Start:
    processes: Processes
    report: Report

    def _prepare(self, settings: Settings, folder: RunFolder) -> Loop:
        config = TrainConfig.of(settings)
        is_new = self.processes.leads and not folder.holds_run()
        had_demo = folder.demo.exists()
        if is_new:  # From here on, --resume can pick the run up, however early it is killed.
            folder.path.mkdir(exist_ok=True)
            folder.write_settings(settings)
        try:
            loop = prepare_run(
                config, folder, folder.checkpoint.exists(), self.processes, self.report
            )
        except BaseException:
            if is_new:  # so that the mended command can have the folder
                if not had_demo:
                    shutil.rmtree(folder.demo, ignore_errors=True)
                folder.delete_teacher_maps()
                folder.config.unlink()
            raise
        self.processes.wait()
        return loop

    def _check_stages(self, stages: list[Settings], first: int, folder: RunFolder) -> None:
        """A fault in the last stage must not wait for the first to end."""
        configs = [TrainConfig.of(stage) for stage in stages]
        if any(DEMO in config.data for config in configs):
            raise InputError("the demo takes a recipe of one stage")
        checkpoint = folder.stage(first + 1).checkpoint
        architecture = (
            read_config(checkpoint) if checkpoint.exists() else choose_architecture(configs[0])
        )
        for config in configs[first + 1 :]:
            Placement.choose(self.processes.own_device(config.device), config.precision)
            choose_architecture(config, stored=architecture)
            sources = open_sources(config, architecture.reads_depth, folder)
            plan_orders(sources.samples(), architecture, config, self.processes)

    def _run_stages(self, settings: Settings, folder: RunFolder) -> None:
        """Each stage is a run of its own in a subfolder, and starts from the one before."""
        stages, first = _stages(settings), _current_stage(folder)
        folders = [folder.stage(number + 1) for number in range(len(stages))]
        for stage, earlier in zip(stages[1:], folders, strict=False):
            stage["init"] = str(earlier.path)
        self._check_stages(stages, first, folder)
        self.processes.wait()
        if is_new := self.processes.leads and not folder.holds_run():
            folder.path.mkdir(exist_ok=True)
            folder.write_settings(settings)
        try:
            for stage, own_folder in list(zip(stages, folders, strict=True))[first:]:
                begun = own_folder.checkpoint.exists()
                loop = self._prepare(_continued(own_folder, stage) if begun else stage, own_folder)
                if self.processes.leads and has_steps_left(loop):
                    folder.write_settings(settings)
                finish_run(loop, self.report)
        except InputError:
            if is_new and not folder.has_checkpoint():
                folder.clear()
            raise
        if self.processes.leads:
            write_atomically(folder.weights, folders[-1].weights.read_bytes())

    def run(self, settings: Settings, folder: RunFolder) -> None:
        if "stages" in settings:
            self._run_stages(settings, folder)
        else:
            finish_run(self._prepare(settings, folder), self.report)

    def replace(self, settings: Settings, old: RunFolder, is_new: bool) -> None:
        new = replacement.replacement_of(old)
        self.report(f"Training in {new.path}; the old run stays until this one has finished")
        with replacement.attempting(old, is_new) if self.processes.leads else nullcontext():
            self.processes.wait()
            self.run(settings, new)
        self.processes.wait()


def _start(
    start: _Start,
    asked: Settings,
    folder: RunFolder,
    resume: bool,
    overwrite: bool,
    fine_tunes: bool,
) -> None:
    processes, new = start.processes, replacement.replacement_of(folder)
    if processes.leads:
        replacement.finish_taking_place(folder)
    processes.wait()
    holds_run = folder.holds_run()
    replaces = holds_run and (overwrite or (resume and new.holds_run()))
    if resume and not holds_run and "data" not in asked:
        raise InputError(f"there is no run to resume in {folder.path}")
    if resume and holds_run:
        asked = _continued(new if replaces else folder, asked)
    elif replaces:
        inits = [stage["init"] for stage in _stages(asked) if stage.get("init")]
        replacement.check_replaceable(folder, len(asked.get("stages", ())), inits)
    elif processes.leads:
        folder.check_is_free()
    if fine_tunes and not (resume and holds_run):
        asked = for_fine_tuning(asked)
    processes.wait()
    if processes.leads:
        for item in (folder, new):
            item.delete_partial_files()
    if replaces:
        start.replace(asked, folder, is_new=overwrite)
    else:
        start.run(asked, folder)


def train(
    out: str | Path,
    recipe: str | Path | None = None,
    *,
    resume: bool = False,
    overwrite: bool = False,
    report: Report = print,
    **settings: Any,
) -> None:
    """Train into the run folder `out`, as `fastsod train` does. `settings` override the recipe."""
    if resume and overwrite:
        raise InputError("pass --resume or --overwrite, not both")
    base = checked_recipe(read_recipe(recipe) if recipe else {})
    asked = overlaid(base, checked_recipe(settings))
    fine_tunes = bool(asked.get("init")) and "stages" not in asked and "learning_rate" not in base
    folder = RunFolder(Path(out))
    if resume and not folder.path.exists() and "data" not in asked:
        raise InputError(f"there is no run to resume in {out}")
    with (
        joined(exchanges_on_gpus=True) as processes,
        folder.locked() if processes.leads else nullcontext(),
    ):
        if not processes.leads:
            report = _say_nothing
        try:
            with restoring_generators(torch.device("cpu")):
                _start(_Start(processes, report), asked, folder, resume, overwrite, fine_tunes)
        except StoppedError as stop:
            command = f"fastsod train --resume --out {shlex.quote(str(out))}"
            raise StoppedError(f"{stop}; to go on, run: {command}", stop.signals) from None
