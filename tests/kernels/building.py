"""Variants of the extensions that only tests need."""

import importlib.util
import platform
import subprocess
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pybind11

from fastsod.native.instruction_sets import INSTRUCTION_SETS, features_macro
from fastsod.support.host import usable_cores

FEATURES = features_macro(INSTRUCTION_SETS if platform.machine() == "x86_64" else {})
CSRC = Path(__file__).parents[2] / "csrc"
INCLUDES = [f"-I{path}" for path in (CSRC, pybind11.get_include(), sysconfig.get_path("include"))]


def compile_all(folder, sources, *flags, compiler="c++"):
    """Returns the command that links, followed by the object files."""
    command = [compiler, "-std=c++17", "-O1", "-fPIC", "-fvisibility=hidden", "-pthread", *flags]

    def compile_one(source):
        target = folder / f"{source.stem}.o"
        subprocess.run([*command, *INCLUDES, "-x", "c++", "-c", source, "-o", target], check=True)
        return target

    with ThreadPoolExecutor(usable_cores()) as pool:
        return [*command, *pool.map(compile_one, sources)]


def kernel_sources(device):
    return [*(CSRC / device).rglob("*.cpp"), *(CSRC / device).rglob("*.cu")]


def build_module(folder, device, *flags):
    """Compile csrc/<device> as plain C++, and return the library's path."""
    name = f"test_build_{device}"
    sources = [CSRC / "bindings" / f"{device}.cpp", *kernel_sources(device)]
    link = compile_all(folder, sources, f"-DFASTSOD_MODULE={name}", FEATURES, *flags)
    subprocess.run([*link, "-shared", "-o", library := folder / f"{name}.so"], check=True)
    return library


def import_library(library):
    spec = importlib.util.spec_from_file_location(Path(library).stem, library)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
