"""Compile every Triton kernel that the ops would launch for one GPU, which need not be there.

Prints a line of JSON for each. It runs in a process of its own, without TRITON_INTERPRET.
"""

import functools
import json
import re
import subprocess
import sys
import tempfile

import torch
import triton
from fastsod.kernels import attention, grouped_conv, wgi, wgi_gates, wgi_mix
from triton.backends.compiler import GPUTarget

import fastsod
from fastsod.nn import WGIFusion
from fastsod.ops import nonlocal_attention

CAPABILITY, PRECISION = int(sys.argv[1]), sys.argv[2]
DTYPE = {"bf16": torch.bfloat16, "fp16": torch.float16}.get(PRECISION, torch.float32)


@functools.cache
def spilled_bytes(cubin):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name]
        return int(re.search(r"STACK:(\d+)", subprocess.check_output(command, text=True))[1])


class AbsentGpu:
    """All that Triton asks of its driver in order to compile."""

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", CAPABILITY, 32)


def compile_instead(kernel, grid, *arguments, **named):
    compiled = kernel.warmup(*arguments, grid=grid, enable_fp_fusion=True, **named)
    values = dict(zip(kernel.arg_names, arguments, strict=False)) | named
    constants = {item.name: values[item.name] for item in kernel.params if item.is_constexpr}
    facts = {
        "kernel": f"{kernel.fn.__module__}.{kernel.__name__}",
        "constants": constants,
        "absent": sum(value is None for value in values.values()),
        "variant": compiled.hash,
        "shared": compiled.metadata.shared,
        "spilled": spilled_bytes(compiled.asm["cubin"]),
        "multiplies": "PRECISION" in constants,
        "tensor_cores": bool(re.search(r"mma(_async)?\.sync|tcgen05\.mma", compiled.asm["ptx"])),
    }
    print(json.dumps(facts), flush=True)


def differentiate(op, *shapes):
    op(*(torch.zeros(shape, dtype=DTYPE, requires_grad=True) for shape in shapes)).sum().backward()


triton.runtime.driver.set_active(AbsentGpu())
for module in (attention, grouped_conv, wgi, wgi_gates, wgi_mix):
    module.launch = compile_instead
for settings in (torch.backends.cuda.matmul, torch.backends.cudnn.conv):
    settings.fp32_precision = "tf32" if PRECISION == "tf32" else "ieee"

# Between them these reach every tile size. Each is run at several lengths, which include a call in
# chunks, and unaligned and unit sizes.
with fastsod.use_backend("triton"):
    for tokens in (784, 8192, 3):
        differentiate(nonlocal_attention, *[(1, tokens, width) for width in (512, 512, 170)])
    for channels, maps in [(512, 3), (24, 2)]:
        for batch, side in [(1, 1), (2, 16), (3, 7)]:
            differentiate(WGIFusion(channels).to(DTYPE), *[(batch, channels, side, side)] * maps)
