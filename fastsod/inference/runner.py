"""A network, and the engine that suits each call. With a shipped one on a CPU, torch is imported
only if something asks for the module itself."""

import os
import sys
import threading
from pathlib import Path
from typing import TYPE_CHECKING

from fastsod.inference.engine import Engine, Facts
from fastsod.inference.plan_engine import PlanEngine
from fastsod.inference.stored_plans import keep_plan, read_plan
from fastsod.native.backend import current_backend
from fastsod.native.devices import check_precision, cpu_precision, is_surely_cpu
from fastsod.runtime.plan import Plan
from fastsod.runtime.step import Blueprint
from fastsod.support import host
from fastsod.support.aliases import Record
from fastsod.support.weight_paths import BUNDLED_PATH, SHIPPED_WEIGHTS, weight_file

if TYPE_CHECKING:
    import torch

    from fastsod.models import Network
    from fastsod.models.own import Source

type Weights = "str | os.PathLike[str] | torch.nn.Module | None"
IN_TORCH = "reference"  # the key of the engine that is not a Plan, whatever the backend


def _is_watched() -> bool:
    """Whether a profiler or a FLOP counter expects to see each layer."""
    if "torch" not in sys.modules:
        return False
    from fastsod.ops.registry import is_watched

    return is_watched()


class Runner:
    _blueprint: Blueprint | None  # a stored one, until it is compiled

    def __init__(
        self,
        weights: Weights,
        device: "str | torch.device",
        precision: str,
        image_size: int | None,
        source: "Source | None" = None,
        compiles: bool | None = None,
    ) -> None:
        self.compiles = compiles
        check_precision(precision)
        if is_surely_cpu(device):
            self.device, self.precision = "cpu", cpu_precision(precision)
        else:
            from fastsod.ops.placement import Placement

            placement = Placement.choose(device, precision)
            self.device, self.precision = str(placement.device), placement.precision
        if weights is None or isinstance(weights, str | os.PathLike):
            weights = weight_file(Path(BUNDLED_PATH if weights is None else weights))
        names = SHIPPED_WEIGHTS if image_size is None and source is None else {}
        self._shipped = next((name for name in names if weights == SHIPPED_WEIGHTS[name]), None)
        self._model: Network | None = None
        self.obstacle: str | None = None  # why the network cannot be a Plan, once that is known
        self._start()
        if self._shipped and self.device == "cpu" and (stored := read_plan(self._shipped)):
            self._blueprint, facts = stored
            self.facts = Facts.from_json(facts)
        else:
            from fastsod.inference.networks import facts_of

            self.facts = facts_of(self._load(weights, source, image_size))

    def _start(self) -> None:
        """Set up what belongs to this process."""
        self._engines: dict[str, Engine] = {}
        self._blueprint = None
        self._locks: dict[int, threading.Lock] = {}  # by process: a fork may copy a held one

    def __getstate__(self) -> Record:
        own = ("_engines", "_blueprint", "_locks")
        return {name: item for name, item in vars(self).items() if name not in own}

    def __setstate__(self, state: Record) -> None:
        vars(self).update(state)
        self._start()

    def _load(self, weights: object, source: "Source | None", image_size: int | None) -> "Network":
        from fastsod.inference.networks import open_network

        if host.is_command:
            host.fit_torch_to_quota()
        self._model = open_network(weights, source, image_size).to(self.device)
        return self._model

    @property
    def model(self) -> "Network":
        if self._model is not None:
            return self._model
        assert self._shipped
        return self._load(SHIPPED_WEIGHTS[self._shipped], None, None)

    def engine(self, threads: int) -> Engine:
        """A Plan on a CPU, unless the backend, the precision or a profiler rules that out."""
        backend = current_backend()
        is_plain = self.device.startswith("cpu") and self.precision != "fp16"
        if not is_plain or backend == "triton" or self.obstacle or _is_watched():
            backend = IN_TORCH
        if backend not in self._engines:
            with self._locks.setdefault(os.getpid(), threading.Lock()):
                if backend not in self._engines:
                    self._engines[backend] = self._new_engine(backend, threads)
        return self._engines[backend]

    def _new_engine(self, backend: str, threads: int) -> Engine:
        if backend != IN_TORCH and (blueprint := self._take_blueprint()):
            plan = Plan(blueprint, backend, self.precision == "bf16", threads)
            return PlanEngine(plan, self.facts.resampling)
        from fastsod.inference.torch_engine import TorchEngine
        from fastsod.ops.placement import Placement

        return TorchEngine(self.model, Placement.choose(self.device, self.precision), self.compiles)

    def _take_blueprint(self) -> Blueprint | None:
        """It holds a copy of the weights, and so is not kept."""
        blueprint, self._blueprint = self._blueprint, None
        if blueprint:
            return blueprint
        if self._shipped and (stored := read_plan(self._shipped)):
            return stored[0]
        from fastsod.graph.nests import UntraceableError
        from fastsod.inference.networks import blueprint_of, open_network

        # One that is kept must not show what the caller has done to `model`.
        path = SHIPPED_WEIGHTS[self._shipped] if self._shipped else None
        try:
            blueprint = blueprint_of(open_network(path, None, None) if path else self.model)
        except UntraceableError as error:
            self.obstacle = str(error)
            return None
        if self._shipped:
            keep_plan(self._shipped, blueprint, self.facts.as_json())
        return blueprint
