"""Writes the files with which the bundled models run without torch.

Run `python -m fastsod.export.bundled_plan` after a change to their weights, or to the lowering.
"""

from fastsod.inference.networks import blueprint_of, facts_of
from fastsod.models import load_model
from fastsod.runtime.files import write_blueprint
from fastsod.support.weight_paths import SHIPPED_PLANS, SHIPPED_WEIGHTS

if __name__ == "__main__":
    for name, path in SHIPPED_PLANS.items():
        model = load_model(weights := SHIPPED_WEIGHTS[name])
        write_blueprint(blueprint_of(model), facts_of(model).as_json(), weights, path)
