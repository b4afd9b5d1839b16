"""Builds the C++ extensions, and the CUDA one when nvcc is there. Metadata is in pyproject.toml.

The extensions neither include nor link torch, so one build serves every torch version.
"""

import os
import platform
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import ninja
import pybind11
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

CSRC = Path(__file__).resolve().parent / "csrc"
CXX = shlex.split(os.environ.get("CXX", "c++"))
NVCC = shutil.which(os.environ.get("NVCC", "nvcc"))
INCLUDES = [f"-I{path}" for path in (CSRC, pybind11.get_include(), sysconfig.get_path("include"))]
# No fast-math: the kernels rely on NaN and on exact rounding. These two only allow vectorising.
CXX_FLAGS = [
    *("-std=c++17", "-O3", "-fPIC", "-fvisibility=hidden", "-pthread", "-Wall"),
    *("-fopenmp-simd", "-ffp-contract=fast", "-fno-trapping-math", "-fno-math-errno"),
    *shlex.split(os.environ.get("CXXFLAGS", "")),
]
LINK_FLAGS = [
    *(["-bundle", "-undefined", "dynamic_lookup"] if sys.platform == "darwin" else ["-shared"]),
    "-pthread",
    *shlex.split(os.environ.get("LDFLAGS", "")),
]
NVCC_FLAGS = ["-std=c++17", "-O3", "-Xcompiler=-fPIC,-fvisibility=hidden", f"-I{CSRC}"]
GPU_CAPABILITIES = (75, 80, 89, 90, 100, 120)  # from Turing to Blackwell
NATIVE = runpy.run_path(str(CSRC.parent / "fastsod/native/instruction_sets.py"))
INSTRUCTION_SETS: dict[str, tuple[str, ...]] = {
    name: features
    for name, features in NATIVE["INSTRUCTION_SETS"].items()
    if platform.machine() == "x86_64" or not features
}


def report(message: str) -> None:
    """Say what the build leaves out. pip hides a build's output, so the terminal is told too."""
    print(f"fastsod: {message}", file=sys.stderr)
    if not sys.stderr.isatty():
        try:
            Path("/dev/tty").write_text(f"\nfastsod: {message}\n")
        except OSError:
            return  # There is no terminal.


def compiles(program: str, flag: str, folder: Path) -> bool:
    probe = [*CXX, "-x", "c++", "-", flag, "-o", str(folder / "probe")]
    return not subprocess.run(
        probe, input=program.encode(), capture_output=True, check=False
    ).returncode


def openmp_flags(folder: Path) -> tuple[list[str], list[str]]:
    """Compiler and linker flags for GNU's OpenMP runtime, which is torch's on Linux."""
    program = 'extern "C" int omp_get_max_threads();\nint main() { return omp_get_max_threads(); }'
    if sys.platform == "linux" and compiles(program, "-lgomp", folder):
        return ["-DFASTSOD_GNU_OPENMP"], ["-lgomp"]
    report("building without OpenMP; the C++ kernels will start their own threads")
    return [], []


def cuda_flags(nvcc: str) -> tuple[list[str], list[str]]:
    """Compiler and linker flags for nvcc's toolkit. nvcc may be a wrapper, so it is asked."""
    plan = subprocess.run([nvcc, "--dryrun", "x.cu"], capture_output=True, text=True, check=False)
    includes, libraries = (
        shlex.split(" ".join(re.findall(rf"^#\$ {name}=(.*)", plan.stderr, re.MULTILINE)))
        for name in ("INCLUDES", "LIBRARIES")
    )
    return includes, [*libraries, "-lcudart_static", "-ldl", "-lrt", "-Wl,--exclude-libs,ALL"]


def gpu_targets(nvcc: str) -> list[str]:
    """Machine code for each GPU that nvcc knows, and PTX for the driver on later ones."""
    known = subprocess.run([nvcc, "--list-gpu-code"], capture_output=True, text=True, check=False)
    built = [n for n in GPU_CAPABILITIES if f"sm_{n}" in known.stdout.split()]
    flags = [f"-gencode=arch=compute_{n},code=sm_{n}" for n in built]
    return flags + [f"-gencode=arch=compute_{n},code=compute_{n}" for n in built[-1:]]


class NinjaBuild(build_ext):
    """Compiles all extensions' sources side by side, and only those that changed."""

    def build_extensions(self) -> None:
        if shutil.which(CXX[0]) is None:
            sys.exit(f"fastsod needs a C++17 compiler, and {CXX[0]} is not on the PATH; set CXX")
        if NVCC is None:
            report("no nvcc, so the CUDA kernels (ranking loss, metrics) are left out")
        folder = Path(self.build_temp).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        openmp = openmp_flags(folder)
        self.settle_bf16(folder)
        CXX_FLAGS.append(NATIVE["features_macro"](INSTRUCTION_SETS))
        with (folder / "build.ninja").open("w") as file:
            writer = ninja.Writer(file, width=10_000)
            writer.rule("compile", "$tool -MD -MF $out.d -c $in -o $out", depfile="$out.d")
            writer.rule("link", "$tool $in $flags -o $out")
            for extension in self.extensions:
                self.describe(writer, extension, openmp)
        if subprocess.run([Path(ninja.BIN_DIR, "ninja"), "-C", folder], check=False).returncode:
            cure = (
                " They need nvcc 12 or later; NVCC=none leaves the CUDA ones out." if NVCC else ""
            )
            sys.exit(f"fastsod's kernels did not compile; the cause is above.{cure}")

    def settle_bf16(self, folder: Path) -> None:
        """Leave that build out if the compiler predates it."""
        if "avx512bf16" not in INSTRUCTION_SETS:
            return
        if compiles(
            'int main() { return __builtin_cpu_supports("avx512bf16"); }', "-mavx512bf16", folder
        ):
            return
        report("this compiler lacks AVX-512 BF16, so bf16 will be multiplied as fp32")
        del INSTRUCTION_SETS["avx512bf16"]
        self.extensions = [item for item in self.extensions if not item.name.endswith("bf16")]

    def describe(
        self, writer: ninja.Writer, extension: Extension, openmp: tuple[list[str], list[str]]
    ) -> None:
        module = extension.name.rpartition(".")[2]
        flags, libraries = cuda_flags(NVCC) if NVCC and module == "_cuda" else openmp
        cxx = [*CXX, *CXX_FLAGS, *INCLUDES, *flags, *extension.extra_compile_args]
        objects = []
        for source in (Path(name).resolve() for name in extension.sources):
            is_cuda = source.suffix == ".cu"
            tool = [str(NVCC), *NVCC_FLAGS, *gpu_targets(str(NVCC))] if is_cuda else cxx
            if source.parent.name == "bindings":  # Optimising these only takes time.
                tool = [*tool, "-O1", f"-DFASTSOD_MODULE={module}"]
            objects.append(f"{module}/{source.stem}.o")
            writer.build(objects[-1], "compile", str(source), variables={"tool": command(tool)})
        target = str(Path(self.get_ext_fullpath(extension.name)).resolve())
        variables = {"tool": command(CXX), "flags": command([*LINK_FLAGS, *libraries])}
        writer.build(target, "link", objects, variables=variables)


def command(words: list[str]) -> str:
    return shlex.join(words).replace("$", "$$")


def sources(device: str) -> list[str]:
    paths = [*(CSRC / device).rglob("*.cpp"), *(CSRC / device).rglob("*.cu")]
    paths.append(CSRC / "bindings" / f"{device}.cpp")
    return sorted(str(path.relative_to(CSRC.parent)) for path in paths)


def target_flags(features: tuple[str, ...]) -> list[str]:
    return [f"-m{name}" for name in features] + ["-mprefer-vector-width=512"] * (
        "avx512f" in features
    )


extensions = [
    Extension(f"fastsod._cpu_{name}", sources("cpu"), extra_compile_args=target_flags(features))
    for name, features in INSTRUCTION_SETS.items()
]
if NVCC:
    extensions.append(Extension("fastsod._cuda", sources("cuda")))

setup(ext_modules=extensions, cmdclass={"build_ext": NinjaBuild})
