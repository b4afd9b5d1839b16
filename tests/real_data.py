"""Public datasets, which cannot be shipped. Tests that read them skip where they are missing."""

import os
from pathlib import Path

import pytest


def real_data(name):
    """A folder under FASTSOD_TEST_DATA, which defaults to shared/data beside the checkout."""
    root = os.environ.get("FASTSOD_TEST_DATA") or Path(__file__).parents[2] / "shared" / "data"
    if not (path := Path(root, name)).exists():
        pytest.skip(f"the dataset {name} is not here")
    return path
