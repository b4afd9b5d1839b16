import os
import shutil
import signal
import sys

# Workers share the cores, so their idle threads must not spin. OpenMP reads this as torch loads.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

import pytest
import torch
from click.testing import CliRunner
from PIL import Image

from fastsod.cli import main
from fastsod.data.demo import write_scenes
from tests.runs import BRIEF

# Triton reads this when the kernels are first imported.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

# kernels/test_sanitizers.py runs the tests of the portable build on a library of its own.
if library := os.environ.get("FASTSOD_TEST_BUILD"):
    from tests.kernels.building import import_library

    sys.modules["fastsod._cpu_portable"] = import_library(library)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FASTSOD_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def command():
    """Run `fastsod`, expecting success, or with `fails` that message and no traceback."""

    def run(*arguments, fails=None, status=1):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == (0 if fails is None else status), result.output
        assert (fails or "") in result.output
        return result.output

    return run


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """Folders named after their labels: both, masks and depth."""
    root = tmp_path_factory.mktemp("scenes")
    write_scenes(root / "both", 10, seed=0)
    for label in ("masks", "depth"):
        for folder in ("images", label):
            shutil.copytree(root / "both" / folder, root / label / folder)
    return root


@pytest.fixture(scope="session")
def unseen(tmp_path_factory):
    """A dataset that shares no scene with `scenes`."""
    write_scenes(root := tmp_path_factory.mktemp("unseen"), 10, seed=1)
    return root


@pytest.fixture(scope="session")
def train_briefly(command):
    def run(*arguments, **expectations):
        return command("train", *BRIEF, *arguments, **expectations)

    return run


@pytest.fixture(scope="session")
def rgb_run(train_briefly, scenes, tmp_path_factory):
    run = tmp_path_factory.mktemp("rgb")
    train_briefly("--data", scenes / "both", "--out", run)
    return run


@pytest.fixture(scope="session")
def rgbd_run(train_briefly, scenes, tmp_path_factory):
    run = tmp_path_factory.mktemp("rgbd")
    train_briefly(
        "--model",
        "wgi",
        "--data",
        scenes / "both",
        "--val",
        scenes / "both",
        "--allow-overlap",
        "--out",
        run,
    )
    return run


@pytest.fixture
def photos(scenes, tmp_path):
    (folder := tmp_path / "photos").mkdir()
    scene = Image.open(scenes / "both/images/0000.png")
    scene.resize((150, 70)).save(folder / "wide one.v2.JPG")
    scene.resize((31, 90)).save(folder / "tall.png")
    return folder


@pytest.fixture
def signal_after(monkeypatch):
    from fastsod.train.logger import Logger  # It must not load the kernels before the lines above.

    def arrange(step, number=signal.SIGTERM):
        waiting = [number]

        def add_step(self, position, *rest, add=Logger.add_step):
            add(self, position, *rest)
            if position.step == step and waiting:
                os.kill(os.getpid(), waiting.pop())

        monkeypatch.setattr(Logger, "add_step", add_step)

    return arrange
