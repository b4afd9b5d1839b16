import numpy as np
import torch

from benchmarks.cases import DEVICE, OURS, REFERENCE, Case, benchmarked, on_backend
from benchmarks.peers import boundary_scores_by_opencv, pysodmetrics_scores
from fastsod.metrics import SaliencyMetrics
from fastsod.metrics.boundary import boundary_scores
from fastsod.ops.samples import metrics_arguments

PEER = "PySODMetrics"
OPENCV = "OpenCV, PySODMetrics"
ON_THE_HOST = "a copy to the host, and the C++ kernel"


def metrics_case(count, height, width, weighted_f, targets):
    def prepare(way):
        preds, masks = metrics_arguments(count, height, width)
        pairs = list(zip(preds.numpy(), (masks.byte() * 255).numpy(), strict=True))
        # One image at a time is scored on one thread, as by the peer. A GPU gets the whole batch.
        updates = pairs if DEVICE == "cpu" else [(preds.cuda(), masks.cuda())]

        def score():
            metrics = SaliencyMetrics(weighted_f)
            for update in updates:
                metrics.update(*(item.cpu() if way == ON_THE_HOST else item for item in update))
            return metrics.compute()

        def work():
            scores = (
                pysodmetrics_scores(pairs, weighted_f)
                if way == PEER
                else on_backend(OURS if way == ON_THE_HOST else way, score)()
            )
            return [torch.tensor([scores[name] for name in sorted(scores)], dtype=torch.float64)]

        return work

    return Case(
        "Metrics",
        f"{count} of {width}×{height}, {'with' if weighted_f else 'without'} weighted F",
        prepare,
        tolerance=1e-12,
        operations=0,
        bytes_moved=2 * count * height * width,
        targets=targets,
    )


def boundary_case(height, width):
    def prepare(way):
        preds, masks = (item.numpy() for item in metrics_arguments(4, height, width))

        def ours(pred, mask):
            return boundary_scores([pred], [mask])[0]

        score = boundary_scores_by_opencv if way == OPENCV else on_backend(way, ours)
        return lambda: [torch.tensor(np.array(list(map(score, preds, masks))))]

    name, moved = f"4 of {width}×{height}, the four boundary scores", 8 * height * width
    return Case("Metrics", name, prepare, 1e-12, 0, moved, targets={(OPENCV,): 10})


def cases():
    yield from (boundary_case(*size) for size in [(300, 400), (1080, 1920)])
    count, speed_ups = (8, (40, 15)) if DEVICE == "cpu" else (64, (1000, 300))
    for weighted_f in (False, True):
        yield metrics_case(count, 480, 640, weighted_f, {(PEER,): speed_ups[weighted_f]})
    yield metrics_case(8, 97, 131, True, {(PEER,): 1, (REFERENCE,): 1})
    yield metrics_case(1, 2160, 3840, True, {(PEER,): 1})


@benchmarked(cases())
def test_metrics(measure):
    measure()
