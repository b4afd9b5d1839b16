"""A Plan against the plain model, with the plain model in float64 as the judge."""

import copy

import numpy as np
import torch

from fastsod.graph.lowering import lower
from fastsod.runtime.plan import Plan
from fastsod.runtime.step import Foreign
from fastsod.runtime.workspace import Workspace
from tests.graph.comparing import RATIO, flat


def named(model, *inputs):
    outputs = model(*inputs)
    return dict(enumerate([outputs] if torch.is_tensor(outputs) else outputs))


def blueprint_of(model, *inputs):
    return lower(model.eval(), lambda *own: named(model, *own), [item.shape for item in inputs])


def kinds_of_steps(blueprint):
    return [type(step) for step in blueprint.steps.values()]


def run(plan, inputs, threads):
    workspace = Workspace(plan, list(plan.outputs), threads)
    workspace.memory[:] = 0xFF  # NaN in both types, so that a value that nothing wrote shows
    for target, item in zip(workspace.inputs, inputs, strict=True):
        target[:] = np.moveaxis(np.asarray(item), 1, -1)
    workspace.run()
    return [torch.from_numpy(out).movedim(-1, 1) for out in workspace.outputs.values()]


@torch.no_grad()
def assert_plan_matches(model, *inputs, backends=("auto",), is_native=True):
    blueprint = blueprint_of(model, *inputs)
    assert not is_native or Foreign not in kinds_of_steps(blueprint)
    exact = list(named(copy.deepcopy(model).double(), *(item.double() for item in inputs)).values())
    for dtype in (torch.float32, torch.bfloat16):
        with torch.autocast("cpu", enabled=dtype == torch.bfloat16):
            stock = flat(named(model, *(item.clone() for item in inputs)).values())
        stock_error = max((stock - flat(exact)).norm(), torch.finfo(dtype).eps * flat(exact).norm())
        for backend in backends:
            plan = Plan(blueprint, backend, dtype == torch.bfloat16)
            for threads in (1, 3) if plan.is_bfloat or dtype == torch.float32 else ():
                ours = run(plan, inputs, threads)
                assert [item.shape for item in ours] == [item.shape for item in exact]
                assert (flat(ours) - flat(exact)).norm() <= RATIO * stock_error, (backend, dtype)
    return blueprint
