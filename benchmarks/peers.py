"""PySODMetrics, the field's usual Python scorer: a baseline for benchmarks, an oracle for tests."""

import pytest


def pysodmetrics_scores(pairs, weighted_f=True):
    """What `SaliencyMetrics.compute` should give for these (map, mask) arrays."""
    peer = pytest.importorskip("py_sod_metrics")
    measures = [peer.MAE(), peer.Smeasure(), peer.Fmeasure(), peer.Emeasure()]
    results = {}
    for measure in measures + [peer.WeightedFmeasure()] * weighted_f:
        for pred, mask in pairs:
            measure.step(pred, mask)
        results |= measure.get_results()
    scores = {"mae": results["mae"], "s": results["sm"]}
    for name in "fe":
        curve, adaptive = results[f"{name}m"]["curve"], results[f"{name}m"]["adp"]
        scores |= {
            f"max_{name}": curve.max(),
            f"mean_{name}": curve.mean(),
            f"adp_{name}": adaptive,
        }
    if weighted_f:
        scores["weighted_f"] = results["wfm"]
    return scores | {"count": len(pairs)}
