"""What `fastsod doctor` prints."""

import platform
import warnings
from collections.abc import Callable, Iterator
from importlib.metadata import version
from importlib.util import find_spec

import torch

from fastsod import __version__
from fastsod.graph import optimize
from fastsod.models import create_model
from fastsod.native.backend import current_backend, use_backend
from fastsod.native.extensions import instruction_sets
from fastsod.ops import dispatch
from fastsod.ops.dispatch import describe_backend, missing_gpu_kernel
from fastsod.ops.placement import DTYPES, Placement
from fastsod.support.errors import FallbackWarning, FastsodError
from fastsod.testing.agreement import (
    as_leaf,
    find_disagreement,
    full_precision,
    random_grad_out,
    value_and_gradients,
)
from fastsod.testing.catalogue import CATALOGUE
from fastsod.testing.timing import milliseconds

NETWORKS = ("dmsf-sharp", "dmsf-vit", "dmsf", "wgi-lite", "wgi")
ROW = "{:<10} {:<9} {:>9} {:>13} {:>8}  {}"


def _check_and_time(name: str, device: torch.device, dtype: torch.dtype) -> tuple[str, ...]:
    """The kernel's time, the reference's, their ratio, and the verdict."""
    entry = CATALOGUE[name]
    op, inputs = entry.function, entry.make(*entry.typical)
    grad_out = random_grad_out(op, inputs)
    target = (current_backend(), device, dtype)
    if problem := find_disagreement(op, [(inputs, grad_out)], *target, entry.roundings):
        return "", "", "", f"WRONG: {problem}"
    *leaves, incoming = (as_leaf(item, device, dtype) for item in (*inputs, grad_out))
    with full_precision():  # as it was checked
        kernel = milliseconds(lambda: value_and_gradients(op, leaves, incoming), device)
        with use_backend("reference"):
            reference = milliseconds(lambda: value_and_gradients(op, leaves, incoming), device)
    return f"{kernel:.2f}", f"{reference:.2f}", f"{reference / kernel:.1f}x", "ok"


def _try_networks(
    device: torch.device, precisions: list[str]
) -> Iterator[tuple[str, str, list[str]]]:
    """A forward pass in training makes each op try the variant that it would then run."""
    ops = [op for op in ("wgi", "attention") if not missing_gpu_kernel(op, device)]
    refusals: list[tuple[str, str | None]] = []
    for name in NETWORKS if ops else ():
        model = create_model(name, pretrained_backbone=False, image_size=64).to(device)
        for precision in precisions:
            refusals.clear()
            with (
                dispatch.observed_by(lambda op, refusal: refusals.append((op, refusal))),
                warnings.catch_warnings(action="ignore", category=FallbackWarning),
                Placement(device, precision).autocast(),
            ):
                optimize(model)(*(item.to(device) for item in model.example_inputs(2)))
            faults = {
                f"{op}: {why}" for op, why in refusals if op in ops and dispatch.is_fault(why)
            }
            yield name, precision, sorted(faults)


def _describe_machine(device: torch.device, say: Callable[[str], None]) -> None:
    triton = version("triton") if find_spec("triton") else "not installed"
    say(f"fastsod {__version__}, Python {platform.python_version()} on {platform.platform()}")
    say(f"torch {torch.__version__}, Triton {triton}")
    say(f"CPU: {torch.get_num_threads()} threads; it can run {', '.join(instruction_sets())}")
    for index in range(torch.cuda.device_count()):
        capability = ".".join(map(str, torch.cuda.get_device_capability(index)))
        say(f"cuda:{index}: {torch.cuda.get_device_name(index)}, compute capability {capability}")
    say(f"On {device}, with backend {current_backend()}: {describe_backend(device)}")


def examine(device_name: str, say: Callable[[str], None]) -> None:
    """Report on every kernel for a device. Raises afterwards if any was wrong or crashed."""
    placement = Placement.choose(device_name)
    device, failed = placement.device, []
    _describe_machine(device, say)
    say("\n" + ROW.format("op", "precision", "kernel ms", "reference ms", "speed-up", "check"))
    precisions = {"fp32": torch.float32}
    precisions[placement.precision] = DTYPES[placement.precision]
    torch.manual_seed(0)
    for name in CATALOGUE:
        if device.type == "cuda" and (cause := missing_gpu_kernel(name, device)):
            say(f"{name:<10} runs its reference: {cause}")
            continue
        dtypes = {"uint8": torch.float32} if name == "metrics" else precisions
        for precision, dtype in dtypes.items():
            try:
                with warnings.catch_warnings(action="error", category=FallbackWarning):
                    cells = _check_and_time(name, device, dtype)
            except Exception as error:  # A crash is a finding, and the other kernels may be sound.
                cells = "", "", "", f"FAILED: {type(error).__name__}: {error}"
            say(ROW.format(name, precision, *cells))
            if cells[-1] != "ok":
                failed.append(f"{name} ({precision})")
    say("\nTimes include the backward pass, where there is one.")
    if device.type == "cuda" and current_backend() != "reference":
        say("\nThe kernels that the networks use, at their widths and under torch's TF32 settings:")
        for model, precision, faults in _try_networks(device, list(precisions)):
            say(f"{model:<10} {precision:<9} {'; '.join(faults) or 'ok'}")
            failed += [f"{model}'s ({precision})"] * bool(faults)
    if failed:
        raise FastsodError(
            f"these kernels cannot be trusted here: {', '.join(failed)}. "
            "Set FASTSOD_BACKEND=reference to work without them."
        )
