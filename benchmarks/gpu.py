"""Build, test, sanitise and benchmark on a GPU, offline and within nine minutes.

    python benchmarks/gpu.py --out results

It installs nothing but a temporary copy of fastsod, prints each step and row as it ends, goes on
past a failure, and leaves the logs, gpu.json and its table in the folder. It wants 16 cores, since
most of the time goes to compiling; with fewer, give it more --minutes.
"""

import argparse
import fcntl
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PYTEST = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
FASTSOD = [sys.executable, "-m", "fastsod"]
# The other tests import packages that a GPU image may lack.
GPU_TESTS = [
    *("ops", "metrics", "models", "graph/test_cuda_graph.py"),
    *("inference/test_on_a_device.py", "train/test_trainer.py", "train/test_no_host_wait.py"),
]
GRACE_SECONDS = 8
PREPARING_SHARE = 0.85  # of the time after the build. The rest is kept for timing.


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
            self._note(name, "skipped", 0, f"there is no {command[0]}")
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
        self._note(name, outcome, time.monotonic() - start, last_line[:80])

    def _note(self, name: str, outcome: str, seconds: float, last_line: str) -> None:
        self.outcomes.append((name, outcome, seconds, last_line))
        print(f"{name:<26} {outcome:<12} {seconds:4.0f} s  {last_line}", flush=True)


def build(steps: Steps) -> None:
    for name in ("tests", "benchmarks"):
        shutil.copytree(ROOT / name, steps.work / name)
    shutil.copy(ROOT / "pyproject.toml", steps.work)
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--ignore-requires-python"]
    steps.run(
        "build", [sys.executable, "-m", "pip", "install", *offline, "--target", ".", ROOT], 0.4
    )


def use_the_commands(steps: Steps) -> None:
    """As a user would: a demo run with validation, its resumption, prediction and scoring."""
    scenes = "run/demo/test"
    for name, words in {
        "train": "train --data demo --out run --steps 200",
        "resume": "train --resume --out run --steps 300",
        "predict": f"predict {scenes}/images --weights run --out maps",
        "eval": f"eval --pred maps --weights run --gt {scenes}",
    }.items():
        steps.run(name, [*FASTSOD, *words.split()], 0.6)


def check(steps: Steps, pool: ThreadPoolExecutor) -> list[Future]:
    workers = ["-n", str(max(os.cpu_count() // 4, 1))] if find_spec("xdist") else []
    tests = [*PYTEST, *workers, *(f"tests/{name}" for name in GPU_TESTS), "-k", "gpu or cuda"]
    checks = [
        pool.submit(steps.run, "tests", tests, PREPARING_SHARE, OMP_NUM_THREADS="2"),
        pool.submit(steps.run, "doctor", [*FASTSOD, "doctor"], PREPARING_SHARE),
        pool.submit(use_the_commands, steps),
    ]
    # Ragged shapes, and the networks' own widths. Only our kernels are watched.
    shapes = [*PYTEST, "tests/ops", "-k", "gpu and (ragged or the_widths_of)"]
    for tool in ("memcheck", "racecheck"):
        command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1"]
        command += ["--kernel-name", "regex=fastsod|^_[a-z_]+_kernel$", *shapes]
        uncached = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}  # Each tensor then has its own bounds.
        checks.append(pool.submit(steps.run, tool, command, PREPARING_SHARE, **uncached))
    return checks


def start_jobs(steps: Steps, pool: ThreadPoolExecutor, words: list[str]) -> list[Future]:
    rows = [sys.executable, "-m", "benchmarks.gpu_rows"]
    names = subprocess.check_output(rows, cwd=steps.work, text=True).split()
    patience = str(int(PREPARING_SHARE * steps.seconds_left()))
    sharing = {"OMP_NUM_THREADS": "2", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    return [
        pool.submit(steps.run, name, [*rows, name, steps.work, patience], 1, **sharing)
        for name in names
        if not words or any(word in name for word in words)
    ]


def follow(jobs: list[Future], path: Path) -> list[dict]:
    """Print each row as it comes."""
    rows, is_running = [], True
    with path.open() as file:
        while is_running:
            is_running = bool(wait(jobs, timeout=0.5).not_done)
            for line in file:
                rows.append(row := json.loads(line))
                print(f"{row['ms']:10.3f} ms  {row['work']}; {row['way']}", flush=True)
    return rows


def summarise(steps: Steps, rows: list[dict]) -> None:
    import torch
    from gpu_table import compared, markdown_table  # beside this script

    machine = {name: version(name) for name in ("torch", "triton")}
    results = {"gpu": torch.cuda.get_device_name(), **machine, "rows": compared(rows)}
    (steps.out / "gpu.json").write_text(json.dumps(results, indent=1) + "\n")
    (steps.out / "table.md").write_text(table := markdown_table(results) + "\n")
    print(f"\n{table}\nLogs, gpu.json and table.md are in {steps.out}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, required=True, help="a folder for logs and results")
    parser.add_argument("--minutes", type=float, default=8.75, help="the limit for all steps")
    parser.add_argument(
        "--only", nargs="+", default=[], metavar="WORD", help="checks, or part of a job's name"
    )
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    if shutil.which("nvidia-smi") is None:
        sys.exit("there is no NVIDIA GPU here; on a CPU, run `pytest benchmarks`")
    with tempfile.TemporaryDirectory() as work, ThreadPoolExecutor(64) as pool:
        steps = Steps(Path(work), options.out.resolve(), 60 * options.minutes)
        build(steps)
        (rows := steps.work / "rows.jsonl").touch()
        with (steps.work / "gpu.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH)  # No job times anything while the checks run.
            checks = check(steps, pool) if "checks" in (options.only or ["checks"]) else []
            jobs = start_jobs(steps, pool, options.only)
            for item in checks:
                item.result()
        summarise(steps, follow(jobs, rows))
    sys.exit(any(outcome not in ("ok", "skipped") for _, outcome, *_ in steps.outcomes))


if __name__ == "__main__":
    main()
