"""From a recipe and options to a run: new, resumed or replaced, in one stage or several."""

import shlex
import shutil
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from fastsod.errors import InputError, StoppedError
from fastsod.files import write_atomically
from fastsod.progress import hide_bars
from fastsod.recipes import read_recipe
from fastsod.train.config import DEMO, TrainConfig, checked
from fastsod.train.folder import RunFolder
from fastsod.train.processes import Processes, joined
from fastsod.train.run import choose_architecture, finish_run, prepare_run
from fastsod.train.sources import open_sources

Settings = dict[str, Any]
Report = Callable[[str], None]

# What a resumed run may be given anew. The data are checked by their fingerprint instead.
CHANGEABLE = {
    *("data", "val", "split", "depth_near", "image_folder", "mask_folder", "depth_folder", "init"),
    *("steps", "minutes", "val_every", "save_every"),
    *("device", "precision", "accumulate", "sync_batch_norm", "cache_gb"),
}


def _say_nothing(_: str) -> None:
    """The report of a process that does not lead."""


def _checked(settings: Mapping[str, Any]) -> Settings:
    own = checked({name: value for name, value in settings.items() if name != "stages"})
    if "stages" not in settings:
        return own
    if not isinstance(settings["stages"], list) or not settings["stages"]:
        raise InputError("stages must be a list of tables: [[stages]]")
    return own | {"stages": [checked(stage) for stage in settings["stages"]]}


def _continued(folder: RunFolder, asked: Settings) -> Settings:
    """The settings of the run in `folder`, with the changes that leave it the same run."""
    stored = _checked(folder.read_settings())
    if folder.weights.exists() and not folder.checkpoint.exists() and "stages" not in stored:
        raise InputError(
            f"{folder.path} has weights but no {folder.checkpoint.name} to resume from; "
            "start a new run from it with --init"
        )
    has_begun = folder.checkpoint.exists() or "stages" in stored
    for name in sorted(asked.keys() - CHANGEABLE) if has_begun else ():
        if asked[name] != stored.get(name):
            raise InputError(
                f"{folder.path} has {name} = {stored.get(name)}, not {asked[name]}; resume "
                "without changing that, or start a new run from it with --init"
            )
    return stored | asked


def _run_stage(
    settings: Settings, folder: RunFolder, overwrite: bool, processes: Processes, report: Report
) -> None:
    config = TrainConfig.of(settings)
    resumes = folder.checkpoint.exists() and not overwrite
    is_new = processes.leads and not folder.holds_run()
    if is_new:  # From here on, --resume can pick the run up, however early it is killed.
        folder.write_settings(settings)
    try:
        loop = prepare_run(config, folder, resumes, processes, report)
    except BaseException:
        if is_new:  # so that the mended command can have the folder
            shutil.rmtree(folder.demo, ignore_errors=True)
            folder.config.unlink()
        raise
    if overwrite and processes.leads:
        folder.clear(keep_demo=DEMO in config.data)
    processes.wait()
    finish_run(loop, report)


def _run_stages(
    settings: Settings, folder: RunFolder, overwrite: bool, processes: Processes, report: Report
) -> None:
    """Each stage is a run of its own in a subfolder, and starts from the one before."""
    common = {name: value for name, value in settings.items() if name != "stages"}
    folders = [folder.stage(number + 1) for number in range(len(settings["stages"]))]
    stages = [stage | common for stage in settings["stages"]]
    for stage, earlier in zip(stages[1:], folders, strict=False):
        stage["init"] = str(earlier.path)
    configs = [TrainConfig.of(stage) for stage in stages]
    reads_depth = choose_architecture(configs[0]).reads_depth
    for config in configs:  # A fault in the last stage's data must not wait for the first to end.
        if DEMO in config.data:
            raise InputError("the demo takes a recipe of one stage")
        open_sources(config, reads_depth, folder.path)
    if processes.leads:
        if overwrite:
            folder.clear()
        folder.write_settings(settings)
    processes.wait()
    first = max(
        (index for index, item in enumerate(folders) if item.checkpoint.exists()), default=0
    )
    for stage, own_folder in list(zip(stages, folders, strict=True))[first:]:
        own_folder.path.mkdir(exist_ok=True)
        if own_folder.holds_run():
            stage = _continued(own_folder, stage)
        _run_stage(stage, own_folder, False, processes, report)
    if processes.leads:
        write_atomically(folder.weights, folders[-1].weights.read_bytes())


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
    asked = _checked((read_recipe(recipe) if recipe else {}) | settings)
    folder = RunFolder(Path(out))
    if overwrite and Path(asked.get("init") or "/").resolve().is_relative_to(folder.path.resolve()):
        raise InputError(f"--overwrite would delete the --init weights in {out}")
    if resume and not folder.holds_run() and "data" not in asked:
        raise InputError(f"there is no run to resume in {out}")
    with joined() as processes, folder.locked() if processes.leads else nullcontext():
        holds_run = folder.holds_run()
        if resume and holds_run:
            asked = _continued(folder, asked)
        elif not (overwrite and holds_run) and processes.leads:
            folder.check_is_free()
        processes.wait()
        if not processes.leads:
            hide_bars()
            report = _say_nothing
        run = _run_stages if "stages" in asked else _run_stage
        try:
            run(asked, folder, overwrite and holds_run, processes, report)
        except StoppedError as stop:
            command = f"fastsod train --resume --out {shlex.quote(str(out))}"
            raise StoppedError(f"{stop}; to go on, run: {command}", stop.signals) from None
