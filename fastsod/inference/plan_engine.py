"""Running a network as a Plan: from a photo's bytes to its map in one native call."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property

import numpy as np

from fastsod.data.shrinking import shrink_arguments
from fastsod.inference.engine import ENLARGED, Prepared
from fastsod.native.structs import Size
from fastsod.runtime.plan import Plan
from fastsod.runtime.step import Floats, Foreign
from fastsod.runtime.workspace import Layout, Workspace
from fastsod.support.host import usable_memory

WORKSPACES_SHARE = 0.25  # of the memory, at most


class PlanEngine:
    batch_size = 1  # One image's maps stay in a core's cache, and a batch's would not.

    def __init__(self, plan: Plan, resampling: str) -> None:
        self.plan, self.resampling = plan, resampling
        self._idle: dict[tuple[tuple[str, ...], int], list[Workspace]] = defaultdict(list)

    @cached_property
    def most_workers(self) -> int:
        if any(isinstance(calls[0][0], Foreign) for calls in self.plan.calls.values()):
            return 1  # Each would start torch's threads.
        size = Layout(self.plan, list(self.plan.outputs), threads=1).size
        return max(1, int(WORKSPACES_SHARE * usable_memory() / size))

    def __call__(
        self, batch: Sequence[Prepared], outputs: Collection[str], threads: int
    ) -> list[dict[str, Floats]]:
        names = tuple(name for name in self.plan.outputs if name in outputs)
        try:
            workspace = self._idle[names, threads].pop()
        except IndexError:
            workspace = Workspace(self.plan, names, threads)
        maps = [self._predict(workspace, item, ENLARGED in outputs) for item in batch]
        self._idle[names, threads].append(workspace)
        return maps

    def _predict(self, workspace: Workspace, item: Prepared, enlarges: bool) -> dict[str, Floats]:
        before, after, maps = self.plan.extension.Calls(), self.plan.extension.Calls(), {}
        before.shrink(*shrink_arguments(item.image, workspace.inputs[0][0], self.resampling))
        if item.depth is not None:
            workspace.inputs[1][0, :, :, 0] = item.depth
        if enlarges:
            small, maps[ENLARGED] = workspace.outputs["saliency"], np.empty(item.size, np.float32)
            after.enlarge(small, Size(*small.shape[1:3]), maps[ENLARGED], Size(*item.size))
        workspace.run([before], [after])
        return maps | {name: out[0, :, :, 0].copy() for name, out in workspace.outputs.items()}
