"""Variants of the extensions that only tests need."""

import importlib.util
import subprocess
import sysconfig
from pathlib import Path

import pybind11

CSRC = Path(__file__).parents[2] / "csrc"


def build_module(folder, device, *flags):
    """Compile csrc/<device> as plain C++ and import it."""
    name = f"test_build_{device}"
    library = folder / f"{name}.so"
    includes = [
        f"-I{path}" for path in (CSRC, pybind11.get_include(), sysconfig.get_path("include"))
    ]
    sources = [*(CSRC / device).glob("*.cpp"), *(CSRC / device).glob("*.cu")]
    options = [
        "-std=c++17",
        "-O1",
        "-shared",
        "-fPIC",
        "-fvisibility=hidden",
        f"-DFASTSOD_MODULE={name}",
    ]
    subprocess.run(
        ["c++", *options, *flags, *includes, "-x", "c++", *sources, "-o", library], check=True
    )
    spec = importlib.util.spec_from_file_location(name, library)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
