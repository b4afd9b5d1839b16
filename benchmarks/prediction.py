"""The `predict` pipeline's images a second, beside the network's own on inputs that are ready.

python -m benchmarks.prediction PHOTOS WEIGHTS...
"""

import sys
import tempfile
import time
from pathlib import Path

import fastsod
from fastsod.data.listing import list_files
from fastsod.inference.batching import predict_in_batches
from fastsod.inference.files import predict_files
from fastsod.native.extensions import keep_freed_memory


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def rates(predictor, photos):
    ready = [(None, predictor.prepare(photo)) for photo in photos]
    with tempfile.TemporaryDirectory() as out:
        ways = [
            lambda: [
                prediction.saliency().shape
                for _, prediction in predict_in_batches(predictor, ready)
            ],
            lambda: predict_files(predictor, photos, Path(tempfile.mkdtemp(dir=out)), report=len),
        ]
        rounds = [[seconds(work) for work in ways] for _ in range(3)]
    return [len(photos) / min(times) for times in zip(*rounds, strict=True)]


def main(folder, *weights):
    keep_freed_memory()
    print("| Weights | Network alone | Pipeline | Share |\n|---|--:|--:|--:|")
    for name in weights:
        alone, whole = rates(fastsod.Predictor(name), list_files(Path(folder)))
        print(f"| {name} | {alone:.1f} | {whole:.1f} | {whole / alone:.0%} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
