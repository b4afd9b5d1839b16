"""What a run writes about itself as it goes: the loss log, the scores, and TensorBoard's events."""

import json
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.summary.writer.record_writer import RecordWriter
from torch.utils.tensorboard import summary

from fastsod.support.errors import InputError
from fastsod.support.files import appending, write_atomically
from fastsod.train.checkpoint import Position
from fastsod.train.folder import EVENTS_PREFIX, RunFolder
from fastsod.train.objective import LOSS_NAMES

COLUMNS = ("step", "seconds", *LOSS_NAMES)
# A spreadsheet may have saved the log again, with quotes or another delimiter.
LOG_STEP = re.compile(r'"?(\d+)"?[,;\t]')
VALIDATION_STEP = re.compile(r'\{\s*"step":\s*(\d+),.*\}')


def _cut_back(path: Path, step_pattern: re.Pattern[str], last_step: int, header: str = "") -> None:
    """Drop the lines of steps that a resumed run will take again, and any left half written."""
    try:
        text = path.read_text("utf-8-sig") if path.exists() else ""
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    kept = []
    for line in (text or header).splitlines(keepends=True):
        found = step_pattern.match(line)
        if (int(found[1]) <= last_step if found else line.endswith("\n")) and "\0" not in line:
            kept.append(line.removesuffix("\n") + "\n")
    write_atomically(path, "".join(kept).encode())


class Logger:
    """Continues after `step`. The validation of that step is left to be done again."""

    def __init__(self, folder: RunFolder, step: int) -> None:
        self.folder = folder
        header = ",".join(COLUMNS) + "\n"
        _cut_back(folder.log, LOG_STEP, step, header)
        _cut_back(folder.validation, VALIDATION_STEP, step - 1)
        folder.events.mkdir(exist_ok=True)
        self.events = folder.events / f"{EVENTS_PREFIX}{time.time_ns()}"
        self._add_event(0, file_version="brain.Event:2")
        # This tells TensorBoard to forget what an earlier file holds from that step on.
        self._add_event(step + 1, session_log=SessionLog(status=SessionLog.START))

    def _add_event(self, step: int, **content: Any) -> None:
        # SummaryWriter writes from a thread of its own, which a full disk ends in a traceback.
        event = Event(wall_time=time.time(), step=step, **content)
        with appending(self.events) as file:
            RecordWriter(file).write(event.SerializeToString())

    def _add_scalars(self, step: int, values: Mapping[str, float]) -> None:
        scalars = [{"tag": tag, "simple_value": value} for tag, value in values.items()]
        self._add_event(step, summary={"value": scalars})

    def add_step(self, position: Position, rate: float, losses: Mapping[str, float]) -> None:
        row = {"step": position.step, "seconds": round(position.seconds, 2), **losses}
        with appending(self.folder.log) as file:
            file.write(",".join(str(row.get(name, "")) for name in COLUMNS).encode() + b"\n")
        tagged = {f"loss/{name}": value for name, value in losses.items()}
        self._add_scalars(position.step, {"learning_rate": rate, **tagged})

    def add_scores(self, step: int, dataset: str, scores: Mapping[str, float]) -> None:
        with appending(self.folder.validation) as file:
            file.write(json.dumps({"step": step, "dataset": dataset, **scores}).encode() + b"\n")
        names = scores.keys() - {"count"}
        self._add_scalars(step, {f"{name}/{dataset}": scores[name] for name in names})

    def scores_at_start(self) -> dict[str, dict[str, float]]:
        """By dataset, those of step 0, if it was validated."""
        lines = self.folder.validation.read_text().splitlines()
        found = (VALIDATION_STEP.match(line) for line in lines)
        records = (json.loads(match[0]) for match in found if match and match[1] == "0")
        return {record["dataset"]: record for record in records}

    def add_picture(self, step: int, picture: Image.Image) -> None:
        encoded = summary.image("samples", np.asarray(picture), dataformats="HWC")  # type: ignore[no-untyped-call]
        self._add_event(step, summary=encoded)
