"""Compile every Triton kernel that the ops would launch for one GPU, which need not be there.

Prints a line of JSON for each. It runs in a process of its own, without TRITON_INTERPRET.
"""

import json
import re
import subprocess
import sys
import tempfile

import torch
import triton
from fastsod.kernels import attention, grouped_conv, runtime, wgi, wgi_gates
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

import fastsod
from fastsod.nn import WGIFusion
from fastsod.ops import nonlocal_attention

POINTERS = {torch.float32: "*fp32", torch.bfloat16: "*bf16", torch.float16: "*fp16"}
CAPABILITY, PRECISION = int(sys.argv[1]), sys.argv[2]
DTYPE = {"bf16": torch.bfloat16, "fp16": torch.float16}.get(PRECISION, torch.float32)


def spilled_bytes(cubin):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name]
        return int(re.search(r"STACK:(\d+)", subprocess.check_output(command, text=True))[1])


def compile_instead(kernel, grid, *arguments, **named):
    options = {name: named.pop(name) for name in runtime.LAUNCH if name in named}
    values = dict(zip(kernel.arg_names, arguments, strict=False)) | named
    signature, constants, hints = {}, {}, {}
    for index, parameter in enumerate(kernel.params):
        name, value = parameter.name, values[parameter.name]
        # As in a real launch: None and the integer 1 become constants, and alignment is noted.
        if parameter.is_constexpr or value is None or (type(value) is int and value == 1):
            signature[name], constants[name] = "constexpr", value
        elif isinstance(value, float):
            signature[name] = "fp32"
        else:
            signature[name] = "i32" if isinstance(value, int) else POINTERS[value.dtype]
            if not isinstance(value, int) or value % 16 == 0:
                hints[(index,)] = [["tt.divisibility", 16]]
    source = ASTSource(kernel, signature, constants, hints)
    compiled = triton.compile(source, target=GPUTarget("cuda", CAPABILITY, 32), options=options)
    facts = {
        "kernel": f"{kernel.fn.__module__}.{kernel.__name__}",
        "constants": constants,
        "shared": compiled.metadata.shared,
        "spilled": spilled_bytes(compiled.asm["cubin"]),
        "multiplies": "PRECISION" in constants,
        "tensor_cores": bool(re.search(r"mma(_async)?\.sync", compiled.asm["ptx"])),
    }
    print(json.dumps(facts), flush=True)


def differentiate(op, *shapes):
    op(*(torch.zeros(shape, dtype=DTYPE, requires_grad=True) for shape in shapes)).sum().backward()


for module in (attention, grouped_conv, wgi, wgi_gates):
    module.launch = compile_instead
for settings in (torch.backends.cuda.matmul, torch.backends.cudnn.conv):
    settings.fp32_precision = "tf32" if PRECISION == "tf32" else "ieee"

# Between them these reach every tile size, a call in chunks, and unaligned and unit sizes.
with fastsod.use_backend("triton"):
    for tokens, key_width, value_width in [(784, 512, 170), (8192, 512, 512), (1, 96, 32)]:
        shapes = [(1, tokens, width) for width in (key_width, key_width, value_width)]
        differentiate(nonlocal_attention, *shapes)
    for channels, side, maps in [(64, 32, 3), (256, 16, 3), (512, 16, 3), (24, 1, 2)]:
        differentiate(WGIFusion(channels).to(DTYPE), *[(1, channels, side, side)] * maps)
