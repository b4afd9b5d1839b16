"""Writes the file with which the bundled model runs without torch.

Run `python -m fastsod.export.bundled_plan` after a change to its weights, or to the lowering.
"""

from pathlib import Path

from fastsod.inference.networks import blueprint_of, facts_of
from fastsod.models import load_model
from fastsod.runtime.files import write_blueprint
from fastsod.support.weight_paths import BUNDLED_PATH, BUNDLED_PLAN_PATH


def write_bundled_plan(path: Path = BUNDLED_PLAN_PATH) -> None:
    model = load_model(BUNDLED_PATH)
    write_blueprint(blueprint_of(model), facts_of(model).as_json(), BUNDLED_PATH, path)


if __name__ == "__main__":
    write_bundled_plan()
