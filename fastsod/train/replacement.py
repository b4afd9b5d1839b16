"""--overwrite: the new run trains in a subfolder, and then takes the old one's place."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fastsod.support.errors import InputError, name_some
from fastsod.support.weight_paths import WEIGHTS_NAME
from fastsod.train.folder import RunFolder


def replacement_of(run: RunFolder) -> RunFolder:
    return RunFolder(run.path / "replacement", home=run.path)


def _earlier_attempt_at(run: RunFolder) -> RunFolder:
    return RunFolder(run.path / "replacement-earlier", home=run.path)


def _finished_replacement_of(run: RunFolder) -> RunFolder:
    return RunFolder(run.path / "replacement-finished", home=run.path)


def check_replaceable(run: RunFolder, stage_count: int, inits: Iterable[str]) -> None:
    """Raise if replacing the run would cost anything but the run itself."""
    replacement = replacement_of(run)
    doomed = {file.resolve() for file in (*run.own_files(), *replacement.own_files())}
    for init in map(Path, inits):
        if {init.resolve(), (init / WEIGHTS_NAME).resolve()} & doomed:
            raise InputError(f"--overwrite would delete the --init weights in {run.path}")
    stages = [run.stage(number + 1) for number in range(stage_count)]
    needed = [
        path
        for new in stages or [run]
        for path in (
            new.config,
            new.weights,
            new.best,
            new.checkpoint,
            new.log,
            new.validation,
            new.scores,
        )
    ]
    if not replacement.holds_run() and replacement.path.exists():
        needed += replacement.path.iterdir() if replacement.path.is_dir() else [replacement.path]
    needed.append(_finished_replacement_of(run).path)
    if taken := [path for path in needed if os.path.lexists(path) and path.resolve() not in doomed]:
        raise InputError(
            f"the new run needs the place of {name_some(taken)}, which the old one did not write; "
            "move that, or choose another --out"
        )


def _discard(attempt: RunFolder) -> None:
    attempt.clear()
    with suppress(OSError):  # It is missing, or holds something of the user's.
        attempt.path.rmdir()


@contextmanager
def attempting(run: RunFolder, is_new: bool) -> Iterator[None]:
    """Around the training of a replacement. One that fails stays only if it has a checkpoint.

    An unfinished earlier attempt is set aside, and comes back if this one leaves nothing.
    """
    attempt, earlier = replacement_of(run), _earlier_attempt_at(run)
    if is_new and attempt.has_checkpoint():
        _discard(earlier)
        attempt.path.rename(earlier.path)
    elif is_new:
        _discard(attempt)
    try:
        yield
    finally:
        if attempt.has_checkpoint():
            _discard(earlier)
        else:
            _discard(attempt)
            if earlier.holds_run() and not attempt.path.exists():
                earlier.path.rename(attempt.path)
    attempt.path.rename(_finished_replacement_of(run).path)
    finish_taking_place(run)


def finish_taking_place(run: RunFolder) -> None:
    """Put a finished replacement where the run is. If this is killed, the next call goes on.

    Each run's config is the last of its files to go, so it shows how far this has come.
    """
    finished = _finished_replacement_of(run)
    if not finished.holds_run():
        return
    run.clear()
    files = [path for path in finished.path.rglob("*") if not path.is_dir()]
    for file in sorted(files, key=lambda path: path == finished.config):
        target = run.path / file.relative_to(finished.path)
        target.parent.mkdir(parents=True, exist_ok=True)
        if not os.path.lexists(target):  # What the user put in both folders stays in both.
            file.rename(target)
    for folder in sorted([finished.path, *finished.path.rglob("*")], reverse=True):
        with suppress(OSError):
            folder.rmdir()
