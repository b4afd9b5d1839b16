"""The builds of the C++ kernels. setup.py reads this file too, so it imports nothing."""

_AVX2 = ("avx2", "fma")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl")

# Fastest first, each with the processor features that it needs, as GCC and Clang name them.
INSTRUCTION_SETS: dict[str, tuple[str, ...]] = {
    "avx512bf16": (*_AVX512, "avx512bf16"),
    "avx512": _AVX512,
    "avx2": _AVX2,
    "portable": (),
}


def features_macro(builds: dict[str, tuple[str, ...]]) -> str:
    """The compiler flag that tells csrc/bindings/cpu.cpp which features to look for."""
    features = sorted({feature for needed in builds.values() for feature in needed})
    return "-DFASTSOD_FEATURES=" + "".join(f"FASTSOD_FEATURE({name})" for name in features)
