"""Build, test, sanitise and benchmark on a GPU, offline and within nine minutes.

    python benchmarks/gpu.py --out results

It installs nothing but a temporary copy of fastsod, goes on past a failure, and leaves each step's
log and the benchmarks' JSON in the folder. Without a GPU it runs the same steps on the CPU, with
Triton's interpreter, which only shows that the script works.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PYTEST = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
# Each benchmark's share of the time that is left. The quick ones go first and pass theirs on.
BENCHMARKS = {"ranking": 1, "attention": 2, "metrics": 2, "wgi": 6}
GRACE_SECONDS = 8


class Steps:
    def __init__(self, work: Path, out: Path, seconds: float) -> None:
        self.work, self.out, self.deadline = work, out, time.monotonic() + seconds
        self.outcomes: list[tuple[str, str, float, str]] = []

    def seconds_left(self) -> float:
        return self.deadline - time.monotonic() - GRACE_SECONDS

    def run(self, name: str, command: list, share: float, **environment: str) -> None:
        """Run one step for at most `share` of the time that is left."""
        start, log = time.monotonic(), self.out / f"{name}.log"
        if shutil.which(command[0]) is None:
            self.outcomes.append((name, "skipped", 0, f"there is no {command[0]}"))
            return
        with log.open("w") as file:
            process = subprocess.Popen(
                command,
                cwd=self.work,
                env=os.environ | environment,
                stdout=file,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
            try:
                outcome = "FAILED" if process.wait(share * self.seconds_left()) else "ok"
            except subprocess.TimeoutExpired:
                outcome = "OUT OF TIME"
                os.killpg(process.pid, signal.SIGINT)  # pytest then reports what it has.
                with suppress(subprocess.TimeoutExpired):
                    process.wait(GRACE_SECONDS)
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        last_line = ["", *log.read_text(errors="replace").strip().splitlines()][-1]
        self.outcomes.append((name, outcome, time.monotonic() - start, last_line[:80]))


def build(steps: Steps) -> None:
    for name in ("tests", "benchmarks"):
        shutil.copytree(ROOT / name, steps.work / name)
    shutil.copy(ROOT / "pyproject.toml", steps.work)
    offline = ["--no-index", "--no-deps", "--no-build-isolation"]
    steps.run(
        "build", [sys.executable, "-m", "pip", "install", *offline, "--target", ".", ROOT], 0.4
    )


def check(steps: Steps, has_gpu: bool) -> None:
    """The tests and the sanitizers, side by side: most of their time goes to compiling."""
    kernels = "gpu" if has_gpu else "interpreter"
    workers = ["-n", str(max(os.cpu_count() * 3 // 4, 1))] if find_spec("xdist") else []
    tests = [
        *PYTEST,
        *workers,
        "tests/ops",
        "tests/metrics",
        "tests/models",
        "-k",
        f"{kernels} or cuda",
    ]
    small = [*PYTEST, "tests/ops/test_contract.py", "-k", "gpu and ragged"]
    with ThreadPoolExecutor() as pool:
        jobs = [pool.submit(steps.run, "tests", tests, 0.4)]
        for tool in ("memcheck", "racecheck") if has_gpu else ():
            command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1"]
            # Only our own kernels; without torch's cache, each tensor has bounds of its own.
            command += ["--kernel-name", "regex=fastsod|^_[a-z_]+_kernel$", *small]
            jobs.append(
                pool.submit(steps.run, tool, command, 0.4, PYTORCH_NO_CUDA_MEMORY_CACHING="1")
            )
        for job in jobs:
            job.result()


def benchmark(steps: Steps) -> list[Path]:
    shares_left = sum(BENCHMARKS.values())
    results = [steps.out / f"{op}.json" for op in BENCHMARKS]
    for (op, share), result in zip(BENCHMARKS.items(), results, strict=True):
        result.unlink(missing_ok=True)
        options = [f"benchmarks/test_{op}.py", "--benchmark-quiet", f"--benchmark-json={result}"]
        steps.run(op, [*PYTEST, *options], min(1.5 * share / shares_left, 1))
        shares_left -= share
    return [result for result in results if result.exists() and result.stat().st_size]


def summarise(steps: Steps, results: list[Path]) -> None:
    from table import markdown_tables, rows_by_op  # beside this script

    (steps.out / "tables.md").write_text(markdown_tables(results) + "\n")
    for name, outcome, seconds, last_line in steps.outcomes:
        print(f"{name:<10} {outcome:<12} {seconds:4.0f} s  {last_line}")
    for op, rows in rows_by_op(results).items():
        speed_ups = sorted(float(row[-3][:-1]) for row in rows if row[-3]) or [float("nan")]
        met = sum(row[-1] == "met" for row in rows)
        print(f"{op:<13} {met} of {len(rows)} targets met, {speed_ups[0]}x to {speed_ups[-1]}x")
    print(f"Logs, JSON and tables.md are in {steps.out}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, required=True, help="a folder for logs and results")
    parser.add_argument("--minutes", type=float, default=8.75, help="the limit for all steps")
    parser.add_argument("--networks", metavar="NAME", help="time dmsf or wgi whole, instead")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as work:
        steps = Steps(Path(work), options.out.resolve(), 60 * options.minutes)
        import torch

        build(steps)
        if options.networks:
            command = [sys.executable, "-m", "benchmarks.networks", "--models", options.networks]
            steps.run("networks", command, 1)
            print((steps.out / "networks.log").read_text())
        else:
            check(steps, torch.cuda.is_available())
            summarise(steps, benchmark(steps))
    sys.exit(any(outcome not in ("ok", "skipped") for _, outcome, *_ in steps.outcomes))


if __name__ == "__main__":
    main()
